
"use strict";
// One view at a time, an address for each place in it, and the search. Names only go in as text.

const MOST_FOUND = 12;
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const made = (tag, properties, ...contents) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...contents);
  return element;
};
/** Listens for an event on whatever matches, now or after an update. */
const on = (type, selector, listener) =>
  document.addEventListener(type, (event) => {
    const element = event.target.closest?.(selector);
    if (element) listener(element, event);
  });
const isPlainClick = (click) => !(click.ctrlKey || click.metaKey || click.shiftKey);

const shownView = () => document.querySelector(".view.shown");
// An address with no fragment keeps its view, even once there is a later run.
let homeId = document.querySelector(".view").id;
const linksFollowed = [];
let isCovered = false; // By a timeline, behind which the page stays as the reader left it.

function markCurrent(links, current) {
  for (const link of links) link.ariaCurrent = link === current ? "true" : null;
  if (!current) return;
  // Not scrollIntoView, which may move the page too.
  const [strip, box] = [current.parentElement, current.getBoundingClientRect()];
  const { left, right } = strip.getBoundingClientRect();
  if (box.left < left || box.right > right) strip.scrollLeft += box.left - left - 40;
}

function showView(view) {
  for (const each of all(".view")) each.classList.toggle("shown", each === view);
  markCurrent(all("#views a"), byId(`to-${view.id}`));
  document.title = `${view.dataset.title} · xfleet`;
  markSection();
}

function markSection() {
  const links = all(".sections a", shownView());
  const passed = links.filter((link) => byId(link.hash.slice(1)).getBoundingClientRect().top < 140);
  markCurrent(links, passed.at(-1) ?? links[0]);
}

const rowOfRun = (hash) => all("#index tbody tr").find((row) => hash.startsWith(`#${row.dataset.key}`));

/** Shows the view that the address is in. Any other address leaves the view as it is. */
function route() {
  const row = rowOfRun(location.hash);
  const place = byId(location.hash.slice(1) || homeId) ?? byId(row?.dataset.key) ?? row;
  // A run that is not drawn has only its row. A server can draw it.
  if (place?.dataset.draw) return location.replace(place.dataset.draw + location.hash);
  showView(place?.closest(".view") ?? shownView() ?? document.querySelector(".view"));
  document.dispatchEvent(new Event("routed"));
}

function reveal(element) {
  for (let at = element; (at = at.parentElement?.closest("details")); ) at.open = true;
  element.dispatchEvent(new Event("revealing", { bubbles: true }));
  if (element.matches(".view")) scrollTo(0, 0);
  else element.scrollIntoView({ block: element.matches("tr, [data-host]") ? "center" : "start" });
  const focused = element.cells?.[0] ?? element;
  if (!focused.hasAttribute("tabindex")) focused.tabIndex = -1;
  focused.focus({ preventScroll: true });
}

/** The browser would restore it in the view that is being left, so we keep it ourselves. */
const notePlace = (more) => history.replaceState({ ...history.state, scrollY, ...more }, "");

function go(hash, element = byId(hash.slice(1))) {
  notePlace({ link: linksFollowed.push(document.activeElement) - 1 });
  history.pushState({}, "", hash);
  route();
  if (element) reveal(element);
  else isCovered = true;
}

function arrive() {
  const [{ state }, named] = [history, byId(location.hash.slice(1))];
  const staysPut = isCovered && document.querySelector("dialog[open]");
  route();
  if (staysPut) return;
  isCovered = false;
  if (state?.scrollY !== undefined) scrollTo(0, state.scrollY);
  else if (named) reveal(named);
}

history.scrollRestoration = "manual";
addEventListener("popstate", arrive);
addEventListener("scrollend", () => notePlace());
// Not on popstate, after which the browser gives the focus to whatever the address names.
addEventListener("hashchange", () => linksFollowed[history.state?.link]?.focus({ preventScroll: true }));
addEventListener("scroll", markSection, { passive: true });
on("click", "a[href^='#']", (link, click) => {
  if (!isPlainClick(click) || click.defaultPrevented) return;
  click.preventDefault();
  go(link.hash);
});

const textOf = (...nodes) => nodes.map((node) => node.textContent).join("").replace(/\s+/g, " ").trim();
/** Without the notes and the rank beside it. */
const nameIn = (row) => textOf(...[...row.cells[0].childNodes].filter((node) => !node.matches?.("small, .rank")));

function describe(element) {
  if (element.dataset.title) return `The run ${element.dataset.title}`;
  const run = element.closest(".run").dataset.title;
  if (!element.cells) return `In ${run}: ${element.textContent}`;
  const [name, figure] = [nameIn(element), textOf(element.cells[1])];
  if (!element.dataset.place) return `${name.slice(0, 80)}${name.length > 80 ? "…" : ""} in ${run}: ${figure}`;
  const peers = all("[data-place]", element.parentElement).length.toLocaleString("en");
  const worker = name.includes(element.dataset.host) ? name : `${element.dataset.host} ${name}`;
  return `${worker} in ${run}: number ${element.dataset.place} of ${peers} by lateness, at ${figure}`;
}

function search() {
  const wanted = byId("search").value.trim().toLowerCase();
  const nameOf = (element) => `${element.dataset.host ?? ""} ${element.cells ? nameIn(element) : ""}`;
  const isHere = (element) => shownView().contains(element);
  const matches = wanted ? ["#index tbody tr", "[data-host]", "[data-op]"].flatMap((each) => all(each)) : [];
  const found = matches.filter((each) => nameOf(each).toLowerCase().includes(wanted));
  found.sort((one, other) => isHere(other) - isHere(one));
  const items = found.slice(0, MOST_FOUND).map((element) => {
    const link = element.dataset.title && element.querySelector("a");
    const onclick = () => (link ? go(link.hash) : go(`#${element.closest("section, header").id}`, element));
    return made("button", { onclick }, describe(element));
  });
  if (found.length > MOST_FOUND) items.push(`and ${(found.length - MOST_FOUND).toLocaleString("en")} more`);
  if (wanted && !found.length) items.push("No run, host, scope or op on this page has that name.");
  byId("found").replaceChildren(...items.map((item) => made("li", {}, item)));
}

on("click", "#skip", () => reveal(shownView()));
on("input", "#search", search);
on("focusin", "#search", search);
// Safari gives a button no focus, so the list would close before the click.
on("mousedown", "#found", (_, event) => event.preventDefault());
on("keydown", "search", (box, event) => {
  const stops = all("input, button", box);
  const at = stops.indexOf(event.target);
  const next = { ArrowDown: stops[at + 1], ArrowUp: stops[at - 1], Escape: stops[0] }[event.key];
  if (event.key === "Enter" && at === 0) stops[1]?.click();
  else if (next && next !== event.target) next.focus();
  else return;
  event.preventDefault();
});

addEventListener("DOMContentLoaded", () => {
  document.body.classList.add("has-script");
  // The query only asked a server to draw a run. A reload must not ask for one that has gone.
  if (location.search) history.replaceState(history.state, "", location.pathname + (location.hash || `#${homeId}`));
  arrive();
});
