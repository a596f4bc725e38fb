
"use strict";
// Values on hover and focus, the arrow keys in charts and grids, and the way to a step's timeline.

const CELL = ".heat [data-open] > td:not(.n)";
const headerOf = (cell) => cell.closest("table").tHead.rows[0].cells[cell.cellIndex];

function labelOf(element) {
  if (!element.matches(CELL)) return element.ariaLabel;
  const place = `${element.parentElement.cells[0].textContent.trim()}, ${headerOf(element).dataset.label}`;
  const percent = parseInt(element.textContent);
  if (Number.isNaN(percent)) return `${place}: not shared by all workers`;
  return `${place}: ${percent ? `${Math.abs(percent)}% of a step ${percent > 0 ? "later" : "earlier"} than` : "as quick as"} a typical peer`;
}

let tipped = null;

function showTip(element) {
  const tip = byId("tip");
  tipped = element;
  tip.hidden = !element?.isConnected;
  if (tip.hidden) return;
  tip.textContent = labelOf(element);
  const { left, width, top } = element.getBoundingClientRect();
  const furthest = document.documentElement.clientWidth - tip.offsetWidth - 8;
  tip.style.left = `${Math.max(8, Math.min(left + width / 2 - tip.offsetWidth / 2, furthest))}px`;
  tip.style.top = `${top - tip.offsetHeight - 6}px`;
}

for (const type of ["pointerover", "focusin"]) on(type, `.mark, ${CELL}`, showTip);
for (const type of ["pointerout", "focusout"]) on(type, `.mark, ${CELL}`, (element) => element === tipped && showTip(null));
document.addEventListener("scroll", () => showTip(tipped), { capture: true, passive: true });
document.addEventListener("routed", () => showTip(null));

/** A chart or a grid is one tab stop, which is wherever the arrow keys last were. */
function moveTo(element, stops) {
  for (const stop of stops) stop.tabIndex = -1;
  element.tabIndex = 0;
  element.focus();
}

on("keydown", "i.mark", (mark, event) => {
  const marks = all(".mark", mark.parentElement);
  const at = marks.indexOf(mark);
  const next = marks[{ ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: marks.length - 1 }[event.key]];
  if (!next) return;
  event.preventDefault();
  moveTo(next, marks);
});

const stopsOf = (grid) => all("tbody tr > [tabindex='0'], [data-step] > button[tabindex='0']", grid);

on("keydown", ".heat :is(th, td)", (cell, event) => {
  const grid = cell.closest("table");
  const rows = all("tr:not(.group)", grid).filter((row) => !row.matches(":not(.all-shown) > * > .extra"));
  const [y, x] = [rows.indexOf(cell.parentElement), cell.cellIndex];
  const moves = { ArrowUp: [y - 1, x], ArrowDown: [y + 1, x], ArrowLeft: [y, x - 1], ArrowRight: [y, x + 1] };
  const [row, column] = { ...moves, Home: [y, 0], End: [y, rows[0].cells.length - 1] }[event.key] ?? [];
  const next = rows[row]?.cells[column];
  if (!next) return;
  event.preventDefault();
  moveTo(next.querySelector("button") ?? next, stopsOf(grid));
});
on("rearranged", ".heat", (grid) => {
  for (const stop of stopsOf(grid)) stop.tabIndex = -1;
  grid.querySelector("[data-open] > td:not(.n)").tabIndex = 0;
});

// A server opens the timeline. A file shows the command that writes it.
onActivation("[data-open] > :is(th, td, .mark)", (element, event) => {
  if (event.target.closest(".name")) return;
  event.preventDefault();
  const { open, step: worst } = element.parentElement.dataset;
  const step = Number(element.dataset.step ?? headerOf(element).dataset.step ?? worst);
  const box = element.closest("section").querySelector(".command");
  if (box) {
    const steps = [step - 1, step + 1].map((each) => Math.max(each, 0)).join(":");
    box.querySelector("pre").textContent = `${open} --steps=${steps}`;
    box.hidden = false;
    box.scrollIntoView({ block: "nearest" });
  } else if (isPlainClick(event)) go(`${open}&step=${step}`);
  else window.open(`${open}&step=${step}`, "_blank", "noopener");
});
