"use strict";
const FILTER_FROM_ROWS = 4;
const collator = new Intl.Collator("en", { numeric: true });

// Without the coloured key that may come first.
const textOf = (cell) => cell.lastChild?.textContent ?? "";

function sortBy(table, header) {
  const direction = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of header.parentNode.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
  const numeric = header.classList.contains("n");
  const rows = [...table.tBodies[0].rows].sort((first, second) => {
    const [a, b] = [first, second].map((row) => row.cells[header.cellIndex]);
    if (!numeric) return direction * collator.compare(textOf(a), textOf(b));
    // What was not measured is not zero: it goes last in both directions.
    if (!a.dataset.v || !b.dataset.v) return !a.dataset.v - !b.dataset.v;
    return direction * (a.dataset.v - b.dataset.v);
  });
  table.tBodies[0].append(...rows);
}

function addFilter(table) {
  const rows = [...table.tBodies[0].rows];
  const box = Object.assign(document.createElement("div"), { className: "filter" });
  const input = Object.assign(document.createElement("input"), { type: "search", placeholder: "Filter rows" });
  const count = document.createElement("output");
  input.setAttribute("aria-label", `Filter ${table.getAttribute("aria-label")}`);
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    for (const row of rows) {
      const text = [...row.cells].map(textOf).join(" ").toLowerCase();
      row.hidden = !words.every((word) => text.includes(word));
    }
    count.textContent = words.length ? `${rows.filter((row) => !row.hidden).length} of ${rows.length}` : "";
  });
  box.append(input, count);
  table.parentNode.before(box);
}

for (const table of document.querySelectorAll("table")) {
  for (const header of table.tHead.rows[0].cells) header.addEventListener("click", () => sortBy(table, header));
  if (table.tBodies[0].rows.length >= FILTER_FROM_ROWS) addFilter(table);
}
