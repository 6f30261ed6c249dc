// Tables of any length: only one page of rows is ever in the document.

const collator = new Intl.Collator("en", { numeric: true });
const BLANK = "–";

async function startTable(listing) {
  const columns = await embedded(listing.querySelector("script"));
  const [body, pager, search] = ["tbody", ".pager", "input"].map((selector) => listing.querySelector(selector));
  const headings = [...listing.querySelectorAll("th")];
  const isNumber = headings.map((heading) => heading.classList.contains("n"));
  const pageSize = Number(listing.dataset.page);
  const shows = listing.dataset.shows;
  let order = columns[0].map((_, row) => row);
  let found = order;
  let first = 0;
  let searchable;

  function rowElement(row) {
    const cells = columns.map((texts, column) => {
      const [tag, properties] = shows && !column ? ["button", { type: "button", title: "Show on the map" }] : ["span", {}];
      return element("td", { className: isNumber[column] ? "n" : "" }, element(tag, properties, texts[row]));
    });
    return element("tr", { onclick: shows ? () => showOnMap({ [shows]: columns[0][row] }) : null }, ...cells);
  }

  function render() {
    const rows = found.slice(first, first + pageSize);
    const [from, to, all] = [first + 1, first + rows.length, found.length].map((n) => n.toLocaleString("en"));
    body.replaceChildren(...rows.map(rowElement));
    pager.hidden = rows.length === order.length;
    pager.querySelector("output").value = rows.length ? `Rows ${from} to ${to} of ${all}` : "Nothing matches";
    const [previous, next] = pager.querySelectorAll("button");
    previous.disabled = first === 0;
    next.disabled = first + pageSize >= found.length;
  }

  function filter() {
    const wanted = search?.value.trim().toLowerCase();
    if (wanted) {
      const texts = columns.filter((_, column) => !isNumber[column]);
      searchable ??= columns[0].map((_, row) => texts.map((each) => each[row]).join("\n").toLowerCase());
    }
    found = wanted ? order.filter((row) => searchable[row].includes(wanted)) : order;
    first = 0;
    render();
  }

  function sort(column) {
    const [heading, texts] = [headings[column], columns[column]];
    // At first, names run from A and numbers from the largest.
    const before = heading.getAttribute("aria-sort") ?? (isNumber[column] ? "ascending" : "descending");
    const sign = before === "descending" ? 1 : -1;
    for (const other of headings) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const keys = isNumber[column] ? texts.map((text) => parseFloat(text.replaceAll(",", ""))) : texts;
    const compare = isNumber[column] ? (a, b) => a - b : collator.compare;
    const known = order.filter((row) => texts[row] !== BLANK).sort((a, b) => sign * compare(keys[a], keys[b]));
    order = known.concat(order.filter((row) => texts[row] === BLANK));
    filter();
  }

  headings.forEach((heading, column) => heading.addEventListener("click", () => sort(column)));
  search?.addEventListener("input", filter);
  for (const button of pager.querySelectorAll("button")) {
    button.addEventListener("click", () => {
      first += pageSize * Number(button.dataset.turn);
      render();
    });
  }
  filter();
}
starting.push(...[...document.querySelectorAll(".listing")].map(startTable));
