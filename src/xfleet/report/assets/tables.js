
"use strict";
// Sorting, folding and long names, by mouse and by keyboard.

const isActivation = (event) => event.type === "click" || event.key === "Enter" || event.key === " ";
const onActivation = (selector, listener) => {
  for (const type of ["click", "keydown"]) {
    on(type, selector, (element, event) => isActivation(event) && listener(element, event));
  }
};

/** Each body of the table by itself, so that a worker stays in its stage. */
function sortBy(header, direction) {
  const table = header.closest("table");
  const isNumeric = header.matches(".n, [data-step]");
  const valueOf = (row) => {
    const cell = row.cells[header.cellIndex];
    const text = cell?.dataset.value ?? cell?.textContent.trim() ?? "";
    return isNumeric ? parseFloat(text.replaceAll(",", "")) : text;
  };
  const opposite = { ascending: "descending", descending: "ascending" }[header.ariaSort];
  direction ??= opposite ?? (isNumeric ? "descending" : "ascending");
  const compare = isNumeric ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
  const sign = direction === "ascending" ? 1 : -1;
  const isBlank = (value) => value === "" || Number.isNaN(value);
  for (const body of table.tBodies) {
    const rows = all("tr:not(.group)", body).map((row) => [valueOf(row), row]);
    const shown = all("tr:not(.group, .extra)", body).length;
    rows.sort(([a], [b]) => isBlank(a) - isBlank(b) || sign * compare(a, b));
    rows.forEach(([, row], index) => row.classList.toggle("extra", index >= shown));
    body.append(...rows.map(([, row]) => row));
  }
  for (const other of all("th", table.tHead)) other.ariaSort = other === header ? direction : null;
  table.dispatchEvent(new Event("rearranged", { bubbles: true }));
}

function showAll(table, isWanted) {
  const button = document.querySelector(`[aria-controls="${table.id}"]`);
  if (!button) return;
  isWanted = table.classList.toggle("all-shown", isWanted);
  button.ariaExpanded = isWanted;
  button.textContent = isWanted ? button.dataset.fewer : button.dataset.more;
  table.dispatchEvent(new Event("rearranged", { bubbles: true }));
}

function foldTree(table) {
  let foldedAt = Infinity;
  for (const row of table.tBodies[0].rows) {
    const depth = Number(row.dataset.depth);
    row.hidden = depth > foldedAt;
    if (!row.hidden) foldedAt = row.querySelector("[aria-expanded=false]") ? depth : Infinity;
  }
}

function unfoldTo(row) {
  let depth = Number(row.dataset.depth);
  for (let above = row; (above = above.previousElementSibling); ) {
    if (Number(above.dataset.depth) >= depth) continue;
    above.querySelector(".twig").ariaExpanded = true;
    depth = Number(above.dataset.depth);
  }
  foldTree(row.closest("table"));
}

function prepareTables(root) {
  for (const header of all(".sortable thead th:not(:has(button))", root)) {
    // The arrow keys reach the steps of a grid, which would otherwise be dozens of tab stops.
    header.append(made("button", { tabIndex: header.dataset.step ? -1 : 0 }, ...header.childNodes));
  }
  all(".tree", root).forEach(foldTree);
  for (const table of all(".heat", root)) table.dispatchEvent(new Event("rearranged", { bubbles: true }));
}

on("click", ".sortable thead th", (header) => sortBy(header));
on("click", ".all", (button) => {
  showAll(byId(button.getAttribute("aria-controls")));
  if (button.ariaExpanded === "false") button.scrollIntoView({ block: "nearest" });
});
on("click", ".twig", (twig) => {
  twig.ariaExpanded = twig.ariaExpanded !== "true";
  foldTree(twig.closest("table"));
});
on("revealing", "tr", (row) => (row.dataset.depth ? unfoldTo(row) : row.classList.remove("extra")));
onActivation(".name", (name, event) => {
  event.preventDefault();
  // It is selected, ready to be copied. Only a key folds it again, since a click may be to select.
  if (name.classList.toggle("whole", event.type === "click" || undefined)) getSelection().selectAllChildren(name);
});
addEventListener("DOMContentLoaded", () => prepareTables(document));
