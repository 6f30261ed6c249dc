// The map's controls: what the colours show, the time slider, and the cells that are picked out.

// From light to dark, so that the order survives any colour blindness and a grey print.
const RAMP = ["#e3edf5", "#fde9a8", "#fdbf5a", "#ec7f22", "#b8420a", "#5f1e04"];
const FRAME_MS = 250;
const DOUBLE_CLICK_MS = 400;
const DETAIL_HEAD_PX = 200;

const percent = (share, decimals = 1) => `${(100 * share).toFixed(decimals)}%`;

function meanOf(values) {
  const known = values.filter((value) => value !== null);
  return known.length ? known.reduce((sum, value) => sum + value) / known.length : null;
}

/** Colours for shares, in classes with round limits that reach to about `top`. */
function shareScale(top, decimals) {
  const ladder = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75];
  const end = Math.max(ladder.filter((limit) => limit < top).length, RAMP.length - 1);
  const limits = ladder.slice(end - RAMP.length + 1, end);
  const text = (limit) => Number((100 * limit).toPrecision(2));
  const label = (index) => {
    if (index === 0) return `under ${text(limits[0])}%`;
    return index < limits.length ? `${text(limits[index - 1])}–${text(limits[index])}%` : `${text(limits.at(-1))}% or more`;
  };
  return {
    colour: (share) => (share === null ? null : RAMP[limits.findLastIndex((limit) => share >= limit) + 1]),
    text: (share) => (share === null ? "no data" : percent(share, decimals)),
    legend: RAMP.map((colour, index) => [colour, label(index)]),
  };
}

function stateScale(names) {
  const last = names.length - 1;
  const colours = names.map((_, state) => RAMP[state === last ? 4 : Math.min(Math.round((3.4 * state) / last), 3)]);
  return {
    colour: (state) => (state === null ? null : colours[state]),
    text: (state) => names[state] ?? "no data",
    legend: names.map((name, state) => [colours[state], name]),
  };
}

/** The value that 99 in 100 stay under, so that a few outliers do not wash out the rest. */
function nearlyHighest(values) {
  const sorted = Float32Array.from(values.filter((value) => value !== null)).sort();
  return sorted[Math.floor(0.99 * sorted.length)] ?? 0;
}

/** The slider's frames, and the strip above it. */
class Player {
  constructor(box, history, values) {
    Object.assign(this, history, { values, strip: box.querySelector("canvas"), slider: box.querySelector("input") });
    this.count = Math.ceil(this.times.length / this.step);
    this.width = values.length / this.count;
    this.frameOf = new Map(this.times.map((time, row) => [time, Math.floor(row / this.step)]));
    this.shares = Array.from({ length: this.count }, (_, frame) => meanOf(this.during(this.observed, frame)));
    const sample = Array.from({ length: 20011 }, (_, n) => Math.max(values[Math.floor((n * values.length) / 20011)], 0) / 100);
    this.scale = this.states ? stateScale(this.states) : shareScale(nearlyHighest(sample), 0);
    this.slider.value = this.slider.max = this.count - 1;
  }

  get frame() {
    return Number(this.slider.value);
  }

  during(series, frame) {
    return series.slice(frame * this.step, (frame + 1) * this.step);
  }

  /** A state or a share, of a cell or a square. */
  value(place, frame = this.frame) {
    const value = this.values[frame * this.width + place];
    return place < 0 || value < 0 ? null : this.states ? value : value / 100;
  }

  /** An incident's first and last frame, or null if it lies outside the slider's times. */
  span({ start, end }) {
    return this.frameOf.has(end) ? [this.frameOf.get(start) ?? 0, this.frameOf.get(end)] : null;
  }

  get when() {
    const times = this.during(this.times, this.frame);
    return (this.dated ? "" : "Snapshot ") + (times.length > 1 ? `${times[0]} to ${times.at(-1)}` : times[0]);
  }

  get summary() {
    if (this.summaries) return this.summaries[this.frame];
    const [seen, expected] = [this.shares[this.frame], meanOf(this.during(this.expected, this.frame))];
    return seen === null ? "Too few cells have counters" : `${percent(seen)} of cells bad, ${percent(expected ?? 0)} expected`;
  }

  /** The share of bad cells over time, the spans of `incidents`, and a row for one `place` if it is given. */
  drawStrip(incidents, place) {
    const context = blankContext(this.strip);
    const { clientWidth: width, clientHeight: height } = this.strip;
    const [pitch, top] = [width / Math.max(this.count - 1, 1), this.shares.reduce((a, b) => Math.max(a, b), 1e-9)];
    const bar = (colour, first, last, y, size) => {
      context.fillStyle = colour;
      context.fillRect((first - 0.5) * pitch, y, Math.max((last - first + 1) * pitch, 1), size);
    };
    const floor = place === undefined ? height : height - 9;
    for (const [first, last] of incidents.map((mark) => this.span(mark)).filter(Boolean)) bar("#f3c3a0", first - 0.5, last + 0.5, 0, floor);
    this.shares.forEach((share, frame) => {
      bar("#8493a2", frame, frame, floor, (-share / top) * floor);
      if (place !== undefined) bar(this.scale.colour(this.value(place, frame)) ?? "#fff", frame, frame, floor + 2, 7);
    });
  }
}

class CellMap {
  constructor(panel, data, frames) {
    this.find = (selector) => panel.querySelector(selector);
    Object.assign(this, { panel, data, select: this.find("select"), view: new MapView(this.find(".map-frame canvas"), data) });
    this.player = frames && new Player(this.find(".player"), data.history, frames);
    this.layers = data.layers.map(({ title, values }) => {
      const members = data.squares?.map(() => []);
      data.square?.forEach((square, cell) => members[square]?.push(values[cell]));
      const means = members?.map(meanOf);
      const scale = shareScale(nearlyHighest(values));
      return { title, scale, ofCell: (cell) => values[cell], ofSquare: (square) => means[square] };
    });
    this.mark = data.marks.find((mark) => mark.featured);
    this.listen(panel);
    this.listenToPointer(this.view.canvas);
    if (this.player) this.listenToPlayer(this.player.slider);
    this.draw();
  }

  /** What the colours show now. Over time, a large network is known only by squares. */
  get layer() {
    if (this.select.value !== "time") return this.layers[this.select.value];
    const [{ when, scale }, value] = [this.player, (place) => this.player.value(place)];
    return { title: when, scale, ofCell: this.data.squares ? null : value, ofSquare: value };
  }

  /** The mark that was picked or, once the slider has moved on, the incidents at its time. */
  get marks() {
    if (this.select.value !== "time" || this.isPicked) return this.mark ? [this.mark] : [];
    return this.data.marks.filter((mark) => {
      const span = this.player.span(mark);
      return span && span[0] <= this.player.frame && this.player.frame <= span[1];
    });
  }

  draw() {
    const { layer, marks, cell, player, data } = this;
    const colours = (valueOf) => valueOf && ((place) => layer.scale.colour(valueOf(place)));
    const isTimed = this.select.value === "time";
    // At its worst, an incident's outline holds just the cells that its text counts.
    const outlined = marks.flatMap((mark) => (isTimed && player.frameOf.get(mark.worst) === player.frame ? mark.worst_cells : mark.cells));
    this.view.draw({ cellColour: colours(layer.ofCell), squareColour: colours(layer.ofSquare), outlined, chosen: cell });
    // Until the map is zoomed, a finger on it must scroll the page.
    this.view.canvas.style.touchAction = this.view.zoom > 1 ? "none" : "auto";

    const swatch = ([colour, text]) => element("span", {}, element("i", { style: `background:${colour}` }), text);
    const legend = new Map([...layer.scale.legend, ["#fff", "no data"]]);
    this.find(".legend").replaceChildren(...[...legend].map(swatch));
    for (const button of this.panel.querySelectorAll("[data-mark]")) {
      button.setAttribute("aria-pressed", marks.includes(data.marks[button.dataset.mark]));
    }
    const told = marks.slice(0, 2).map(({ title, text }) => [`${title}, outlined`, text]);
    if (marks.length > 2) told.push([`And ${marks.length - 2} more`, ""]);
    if (cell !== undefined) told.unshift([data.names[cell], this.describe(cell).join("\n")]);
    this.find(".chosen").replaceChildren(...told.flatMap(([title, text]) => [element("b", {}, title), text]));
    if (!player) return;
    this.markTimeline(isTimed ? player.times[player.frame * player.step] : undefined);
    this.find(".player output").replaceChildren(
      element("b", {}, isTimed ? player.when : "Move the slider"),
      isTimed ? player.summary : "to see the cells at any time",
    );
    this.find(".player").classList.toggle("timed", isTimed);
    player.slider.setAttribute("aria-valuetext", player.when);
    player.drawStrip(data.marks.filter((mark) => mark.shaded || marks.includes(mark)), data.square?.[cell] ?? cell);
  }

  /** Move the timeline's last shape to a time, or hide it. */
  markTimeline(time) {
    const plot = document.getElementById("timeline");
    if (!plot?.layout || time === this.marked) return;
    const last = plot.layout.shapes.length - 1;
    this.marked = time;
    Plotly.relayout(plot, { [`shapes[${last}].visible`]: time !== undefined, [`shapes[${last}].x0`]: time, [`shapes[${last}].x1`]: time });
  }

  /** Lines on a cell. */
  describe(cell) {
    const layers = new Set([this.layer, ...this.layers].filter(({ ofCell }) => ofCell));
    const lines = [...layers].map(({ title, scale, ofCell }) => `${title}: ${scale.text(ofCell(cell))}`);
    if (this.data.sites[cell]) lines.push(`Site ${this.data.sites[cell]}`);
    return this.data.x[cell] === null ? [...lines, "Its position is unknown."] : lines;
  }

  /** Pick a `mark`, a `cell`, both or neither. An incident also picks its first cell, and its worst time. */
  pick({ mark, cell = mark?.number ? mark.cells[0] : undefined, origin }) {
    const isNew = origin || !this.isPicked || mark !== this.mark;
    Object.assign(this, { mark, cell, isPicked: Boolean(mark) });
    dispatchEvent(new CustomEvent("chosen", { detail: { mark, cell, origin, name: this.data.names[cell] } }));
    const span = mark && this.player?.span(mark);
    if (mark) this.pause();
    if (span) {
      this.player.slider.value = this.player.frameOf.get(mark.worst) ?? span[0];
      this.select.value = "time";
    } else if (mark && this.select.value === "time") this.select.selectedIndex = 0;
    if (mark && isNew) this.view.focusOn(mark.cells);
    this.draw();
  }

  /** Do what `showOnMap` asks. */
  show({ cell: name, incident, time, origin }) {
    if (time === undefined) {
      const cell = name === undefined ? undefined : this.data.names.indexOf(name);
      const mark = this.data.marks.find(({ number }) => number === Number(incident));
      if (!mark && cell >= 0) this.view.focusOn([cell]);
      this.pick({ mark, cell: cell < 0 ? undefined : cell, origin });
    } else {
      // Plotly leaves out the time of day at midnight.
      const label = this.player?.times.find((each) => each === time || each.startsWith(`${time} `) || each === `${time}:00`);
      if (label === undefined) return;
      this.pause();
      this.goTo(this.player.frameOf.get(label));
    }
    const detail = time === undefined && document.querySelector("#detail:not([hidden])");
    if (detail) detail.scrollIntoView({ block: "start" });
    else this.panel.scrollIntoView({ block: "nearest" });
  }

  /** Bring the head of the panel under the map into view, unless a second click shows that a zoom was meant. */
  revealDetail() {
    clearTimeout(this.revealing);
    this.revealing = setTimeout(() => {
      const top = document.querySelector("#detail:not([hidden])")?.getBoundingClientRect().top ?? 0;
      const hidden = top + DETAIL_HEAD_PX - innerHeight;
      if (hidden > 0) scrollBy({ top: hidden, behavior: "smooth" });
    }, DOUBLE_CLICK_MS);
  }

  goTo(frame) {
    this.player.slider.value = frame;
    this.select.value = "time";
    this.isPicked = false;
    this.draw();
  }

  pause() {
    if (!this.timer) return;
    clearInterval(this.timer);
    [this.timer, this.find(".play").textContent] = [null, "Play"];
  }

  listen(panel) {
    const { view, data } = this;
    this.select.addEventListener("change", () => {
      this.pause();
      this.draw();
    });
    for (const button of panel.querySelectorAll("[data-mark]")) {
      const mark = data.marks[button.dataset.mark];
      button.addEventListener("click", () => {
        this.pick(this.isPicked && this.mark === mark ? {} : { mark });
        this.revealDetail();
      });
    }
    for (const button of panel.querySelectorAll("[data-zoom]")) {
      button.addEventListener("click", () => {
        if (Number(button.dataset.zoom)) view.zoomBy(Number(button.dataset.zoom));
        else view.showAll();
        this.draw();
      });
    }
    addEventListener("show", ({ detail }) => this.show(detail));
    new ResizeObserver(() => this.draw()).observe(view.canvas);
    for (const event of ["beforeprint", "drawn"]) addEventListener(event, () => this.draw());
  }

  listenToPointer(canvas) {
    const [view, tip] = [this.view, this.find(".tip")];
    let [last, dragged] = [null, 0];
    canvas.addEventListener("pointerdown", (event) => {
      [last, dragged] = [event, 0];
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("lostpointercapture", () => (last = null));
    canvas.addEventListener("pointerleave", () => (tip.hidden = true));
    canvas.addEventListener("pointermove", (event) => {
      if (!last) return this.showTip(tip, event);
      const [across, down] = [event.clientX - last.clientX, event.clientY - last.clientY];
      [last, dragged, tip.hidden] = [event, dragged + Math.hypot(across, down), true];
      if (view.zoom === 1) return;
      view.moveBy(across, down);
      this.draw();
    });
    canvas.addEventListener("click", (event) => {
      const { cell } = view.at(event.offsetX, event.offsetY);
      if (dragged >= 5 || (cell ?? this.cell) === undefined) return;
      const isInIncident = this.isPicked && this.mark.number && this.mark.cells.includes(cell);
      this.pick({ cell, mark: isInIncident ? this.mark : undefined });
      this.revealDetail();
    });
    const zoom = (event, factor) => {
      event.preventDefault();
      clearTimeout(this.revealing);
      view.zoomBy(factor, event.offsetX, event.offsetY);
      this.draw();
    };
    canvas.addEventListener("dblclick", (event) => zoom(event, 2));
    // A pinch on a touchpad comes as a wheel with Ctrl. A plain wheel scrolls the page.
    canvas.addEventListener("wheel", (event) => event.ctrlKey && zoom(event, event.deltaY < 0 ? 1.15 : 1 / 1.15), { passive: false });
  }

  showTip(tip, { offsetX: left, offsetY: top }) {
    const [{ cell, square }, { title, scale, ofSquare }] = [this.view.at(left, top), this.layer];
    tip.hidden = (cell ?? square) === undefined;
    if (tip.hidden) return;
    const [heading, lines] = cell === undefined
      ? ["The cells of this square", [`${title}: ${scale.text(ofSquare(square))}`]]
      : [this.data.names[cell], this.describe(cell)];
    tip.replaceChildren(element("b", {}, heading), lines.join("\n"));
    const { clientWidth: width, clientHeight: height } = this.view.canvas;
    tip.style.left = `${Math.max(Math.min(left + 14, width - tip.offsetWidth), 0)}px`;
    tip.style.top = `${top > height / 2 ? top - 14 - tip.offsetHeight : top + 14}px`;
  }

  listenToPlayer(slider) {
    const [player, play] = [this.player, this.find(".play")];
    slider.addEventListener("input", () => this.goTo(player.frame));
    for (const button of this.panel.querySelectorAll("[data-step]")) {
      button.addEventListener("click", () => {
        this.pause();
        this.goTo(player.frame + Number(button.dataset.step));
      });
    }
    play.addEventListener("click", () => {
      if (this.timer) return this.pause();
      this.goTo(player.frame === player.count - 1 ? 0 : player.frame);
      this.timer = setInterval(() => (player.frame < player.count - 1 ? this.goTo(player.frame + 1) : this.pause()), FRAME_MS);
      play.textContent = "Pause";
    });
  }
}

async function startMap(panel) {
  const data = await embedded(panel.querySelector("script"));
  return new CellMap(panel, data, data.history && new Int8Array(await unpacked(data.history.frames)));
}
const mapStarting = startMap(document.getElementById("map"));
starting.push(mapStarting);
