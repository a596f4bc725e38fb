
"use strict";
// Sorting, finding a host, opening timelines and following a server. Names only ever go in as text.

const MOST_FOUND = 12;
const POLL_MS = 1500;
const search = document.getElementById("search");
const timeline = document.getElementById("timeline");
const isLive = "live" in document.body.dataset;
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function sortBy(header, direction) {
  const table = header.closest("table");
  const body = table.tBodies[0];
  if (!body) return;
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
  const rows = [...body.rows].map((row) => [valueOf(row), row]);
  rows.sort(([a], [b]) => isBlank(a) - isBlank(b) || sign * compare(a, b));
  const shown = all("tr:not(.extra)", body).length;
  rows.forEach(([, row], index) => {
    row.classList.toggle("extra", index >= shown);
    body.append(row);
  });
  for (const other of all("th", table.tHead)) other.ariaSort = other === header ? direction : null;
}

function reveal(element) {
  for (let at = element; (at = at.parentElement?.closest("details")); ) at.open = true;
  element.scrollIntoView({ block: "center" });
}

function describePlace(element) {
  const run = element.closest(".run").querySelector("h2").textContent;
  if (!element.dataset.place) return `In ${run}: ${element.textContent}`;
  const [name, late] = [...element.cells].map((cell) => cell.textContent.trim());
  const rows = element.parentElement.rows.length.toLocaleString("en");
  const worker = name.includes(element.dataset.host) ? name : `${element.dataset.host} ${name}`;
  return `${worker} in ${run}: number ${element.dataset.place} of ${rows} by lateness, at ${late} a step`;
}

function findHosts() {
  const wanted = search.value.trim().toLowerCase();
  const isMatch = (element) => wanted && `${element.dataset.host} ${element.cells?.[0].textContent ?? ""}`.toLowerCase().includes(wanted);
  const matches = all("[data-host]").filter((each) => each.classList.toggle("match", !!isMatch(each)));
  document.body.classList.toggle("searching", !!wanted);
  const item = (...contents) => {
    const line = document.createElement("li");
    line.append(...contents);
    return line;
  };
  const items = matches.slice(0, MOST_FOUND).map((element) => {
    const button = document.createElement("button");
    button.textContent = describePlace(element);
    button.onclick = () => reveal(element);
    return item(button);
  });
  if (matches.length > MOST_FOUND) items.push(item(`and ${matches.length - MOST_FOUND} more`));
  if (wanted && !matches.length) items.push(item("No such host is in the runs that are drawn."));
  document.getElementById("found").replaceChildren(...items);
}

// Only now is the viewer loaded, since it may come from another site.
function showTimeline(address, click) {
  click.preventDefault();
  if (click.ctrlKey || click.metaKey || click.shiftKey) return window.open(address, "_blank", "noopener");
  timeline.append(Object.assign(document.createElement("iframe"), { title: "Timeline", src: address }));
  timeline.showModal();
}

function openCell(cell, click) {
  const [row, table] = [cell.parentElement, cell.closest("table")];
  const step = Number(table.tHead.rows[1].cells[cell.cellIndex].dataset.step ?? row.dataset.step);
  if (Number.isNaN(step)) return;
  if (isLive) return showTimeline(`${row.dataset.open}&step=${step}`, click);
  const box = cell.closest(".run").querySelector(".command");
  const steps = [step - 1, step + 1].map((each) => Math.max(each, 0)).join(":");
  box.querySelector("pre").textContent = `${row.dataset.open} --steps=${steps}`;
  box.hidden = false;
  box.scrollIntoView({ block: "nearest" });
}

function showAll(table, isWanted) {
  const note = table.parentElement.nextElementSibling;
  note.classList.toggle("all-shown", table.classList.toggle("all-shown", isWanted));
}

document.addEventListener("click", (click) => {
  const { target } = click;
  const timelineLink = target.closest("a[href^='timeline#']");
  const link = target.closest("a[href^='#']");
  const header = target.closest(".sortable thead tr:last-child th");
  const cell = target.closest("[data-open] > *");
  const card = target.closest(".card");
  if (timelineLink) showTimeline(timelineLink.href, click);
  else if (link) reveal(document.getElementById(link.hash.slice(1)));
  else if (header) sortBy(header);
  else if (cell) openCell(cell, click);
  else if (target.matches(".all")) showAll(target.parentElement.previousElementSibling.firstChild);
  else if (card && !target.closest("a, .open, .name") && !getSelection().toString()) {
    card.querySelector("a.open, details.open:not([open]) summary")?.click();
  }
});

// Puts a newer page in place of this one, as the reader had left it.
function replacePage(html) {
  const isOpen = all("details[id]").map((each) => [each.id, each.open]);
  const expanded = all("table.all-shown").map((table) => table.id);
  const sorted = all("table[id] [aria-sort]").map((th) => [th.closest("table").id, th.cellIndex, th.ariaSort]);
  const newer = new DOMParser().parseFromString(html, "text/html");
  document.querySelector("main").replaceWith(newer.querySelector("main"));
  for (const [id, open] of isOpen) document.getElementById(id)?.toggleAttribute("open", open);
  for (const table of all("table[id]")) if (expanded.includes(table.id)) showAll(table, true);
  for (const [id, column, direction] of sorted) {
    const header = document.getElementById(id)?.tHead.lastElementChild.cells[column];
    if (header) sortBy(header, direction);
  }
  findHosts();
}

async function follow() {
  try {
    const headers = { "If-None-Match": `"${document.querySelector("main").dataset.version}"` };
    const response = await fetch(location.href, { headers, cache: "no-store" });
    if (response.ok) replacePage(await response.text());
    document.getElementById("offline").hidden = response.ok || response.status === 304;
  } catch {
    document.getElementById("offline").hidden = false;
  }
  setTimeout(follow, POLL_MS);
}

document.body.classList.add("has-script");
search.hidden = !document.querySelector("[data-host]") && !isLive;
search.addEventListener("input", findHosts);
if (isLive) {
  timeline.addEventListener("close", () => timeline.querySelector("iframe").remove());
  setTimeout(follow, POLL_MS);
}
