"use strict";

// The buttons are listed because Plotly's default set has one that uploads the chart and its data.
const config = {
  responsive: true,
  displaylogo: false,
  showSendToCloud: false,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
};
for (const [name, figure] of Object.entries(JSON.parse(document.getElementById("figures").textContent))) {
  const plot = document.getElementById(name);
  if (figure.height_px) plot.style.height = `min(${figure.height_px}px, 115vw)`;
  if (plot.clientWidth < 500) {
    // On a phone, a drag must scroll the page, and markers must not hide each other.
    figure.layout.dragmode = false;
    for (const { marker } of figure.data) if (typeof marker?.size === "number") marker.size *= 0.6;
  }
  Plotly.newPlot(plot, figure.data, figure.layout, config);
}

const collator = new Intl.Collator(undefined, { numeric: true });
const numberIn = (text) => {
  const value = parseFloat(text.replaceAll(",", ""));
  return Number.isNaN(value) ? -Number.MAX_VALUE : value;
};

for (const listing of document.querySelectorAll(".listing")) {
  const body = listing.querySelector("tbody");
  const headings = [...listing.querySelectorAll("th")];
  headings.forEach((heading, column) => heading.addEventListener("click", () => {
    const sign = heading.getAttribute("aria-sort") === "descending" ? 1 : -1;
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const compare = heading.classList.contains("n") ? (a, b) => numberIn(a) - numberIn(b) : collator.compare;
    const text = (row) => row.cells[column].textContent;
    body.append(...[...body.rows].sort((a, b) => sign * compare(text(a), text(b))));
  }));
  listing.querySelector("input")?.addEventListener("input", (event) => {
    const wanted = event.target.value.trim().toLowerCase();
    for (const row of body.rows) {
      const names = [...row.querySelectorAll("td:not(.n)")];
      row.hidden = !names.some((cell) => cell.textContent.toLowerCase().includes(wanted));
    }
  });
}
