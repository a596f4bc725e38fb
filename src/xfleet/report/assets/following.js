
"use strict";
// Follows the server's folder. It replaces only what has changed, and keeps the reader's place.

const POLL_MS = 1500;
const NO_SERVER = "The server does not answer. Is `xfleet serve` still running?";

/** Asks the server. A failure is an Error with a message for the reader. */
async function ask(address, options) {
  const response = await fetch(address, { cache: "no-store", ...options }).catch(() => null);
  if (!response) throw new Error(NO_SERVER);
  if (!response.ok && response.status !== 304) throw new Error(await response.text());
  return response;
}

/** A sentence, with its names in backticks as code. */
const asProse = (text) => text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? made("code", {}, part) : part));
const parsed = (html) => new DOMParser().parseFromString(html, "text/html");

// What the server sent of each part, before scripts and the reader changed it.
const sent = new WeakMap();
function noteWhatWasSent(page) {
  for (const part of all("#views > a, #notices, .view > *", page)) sent.set(part, part.outerHTML);
}

/** Returns a function that finds this element again, or its like in a newer page. */
function finderOf(element) {
  const keyOf = (row) => row.dataset.key ?? nameIn(row);
  const [holder, row] = [element.closest("[id]"), element.closest("tbody tr")];
  const rowsLike = (root) => all("tbody tr", root).filter((each) => keyOf(each) === keyOf(row));
  const [twin, at] = [row && rowsLike(holder).indexOf(row), all(element.localName, row ?? holder).indexOf(element)];
  return () => {
    if (element.isConnected) return element;
    const root = byId(holder.id) && row ? rowsLike(byId(holder.id))[twin] : byId(holder.id);
    return root && (all(element.localName, root)[at] ?? root);
  };
}

/** Gives a newer part what the reader had done to the older. */
function carryOver(older, newer) {
  const kept = all("details, table, .scroll, .twig, .name.whole", older).map((element) => {
    return { element, find: finderOf(element), scrollLeft: element.scrollLeft };
  });
  const { scrollLeft } = older;
  older.replaceWith(newer);
  prepareTables(newer);
  newer.scrollLeft = scrollLeft;
  for (const { element, find, scrollLeft } of kept) {
    const like = find();
    if (like?.localName !== element.localName) continue;
    if (element.matches("details")) like.open = element.open;
    if (element.matches(".twig")) like.ariaExpanded = element.ariaExpanded;
    if (element.matches(".whole")) like.classList.add("whole");
    if (element.matches(".all-shown")) showAll(like, true);
    const sorted = element.tHead?.querySelector("[aria-sort]");
    const header = sorted && all("th", like.tHead).find((each) => each.textContent === sorted.textContent);
    if (header) sortBy(header, sorted.ariaSort);
    like.scrollLeft = scrollLeft;
  }
  all(".tree", newer).forEach(foldTree);
}

/** Makes the children of `older` those of `newer`. */
function patch(older, newer) {
  const children = [...newer.children];
  const gone = [...older.children].filter((child) => !children.some(({ id }) => id === child.id));
  for (const child of gone) child.remove();
  let previous = null;
  for (const child of children) {
    const present = [...older.children].find(({ id }) => id === child.id);
    if (present?.matches(".view")) patch(present, child);
    else if (!present || sent.get(present) !== sent.get(child)) {
      if (present) carryOver(present, child);
      else {
        if (previous) previous.after(child);
        else older.prepend(child);
        prepareTables(child);
      }
    }
    previous = byId(child.id);
  }
}

/** What the reader is looking at: what has the focus, or else what is near the top of the screen. */
function inSight() {
  const isInSight = (element) => {
    const { top, height } = element.getBoundingClientRect();
    return height > 0 && top >= 90 && top < innerHeight;
  };
  const landmarks = all("header, .card, h3, .chart, thead, tbody tr", shownView()).filter(isInSight);
  const { activeElement } = document;
  const hasFocus = shownView().contains(activeElement) && !activeElement.closest("nav") && isInSight(activeElement);
  return [...(hasFocus ? [activeElement] : []), ...landmarks.slice(0, 8)];
}

/** Does something to the page, and then puts the scroll position and the focus back. */
function keepingThePlace(change) {
  const places = (scrollY ? inSight() : []).map((each) => [finderOf(each), each.getBoundingClientRect().top]);
  const findFocus = document.activeElement.closest("main, #views") && finderOf(document.activeElement);
  change();
  const focused = findFocus?.();
  if (focused && focused !== document.activeElement) {
    if (focused.tabIndex < 0) focused.tabIndex = -1;
    focused.focus({ preventScroll: true });
  }
  const place = places.find(([find]) => find()?.checkVisibility());
  if (place) scrollBy(0, place[0]().getBoundingClientRect().top - place[1]);
}

/** By their ids, drawn or not. A folder of one run has no index. */
const runsOnThePage = () => new Map(all("#index tbody tr, .run").map(({ id, dataset }) => [dataset.key ?? id, dataset.title]));
const sourceOf = (view) => [...view.children].map((part) => sent.get(part)).join();

function update(newer) {
  noteWhatWasSent(newer);
  const [view, runs, firstId] = [shownView(), runsOnThePage(), newer.querySelector(".view").id];
  const [source, hadRuns] = [sourceOf(view), document.querySelector(".run")];
  keepingThePlace(() => {
    patch(byId("views"), newer.getElementById("views"));
    patch(document.querySelector("main"), newer.querySelector("main"));
    // A page that had no run yet goes on to the first.
    const staysOn = view.isConnected && hadRuns;
    if (!staysOn) homeId = firstId;
    showView(staysOn ? view : byId(firstId));
  });
  document.querySelector("main").dataset.version = newer.querySelector("main").dataset.version;
  if (hadRuns) announce(runs, view.isConnected && sourceOf(view) !== source);
  document.dispatchEvent(new Event("updated"));
}

function announce(runsBefore, isViewChanged) {
  const [news, runs] = [byId("news"), runsOnThePage()];
  const lacking = (some, others) => [...some].filter(([id]) => !others.has(id));
  const [added, gone] = [lacking(runs, runsBefore), lacking(runsBefore, runs)];
  const named = ([[, title], ...more]) => (more.length ? `${title}, and ${more.length} more` : title);
  // That there is a new run is not to be drowned by the later news of its hosts.
  if (!added.length && !gone.length && !news.hidden && !news.querySelector("a").hidden) return;

  let text = isViewChanged ? `There are new results for ${shownView().dataset.title}.` : "The folder has new results.";
  if (gone.length) text = `No longer in the folder: ${named(gone)}.`;
  if (added.length) text = `New: ${named(added)}.`;
  news.querySelector("span").textContent = text;
  Object.assign(news.querySelector("a"), { hidden: !added.length, href: `#${added[0]?.[0] ?? ""}` });
  news.hidden = false;
}

async function follow() {
  const offline = byId("offline");
  try {
    const headers = { "If-None-Match": `"${document.querySelector("main").dataset.version}"` };
    const { run } = shownView().dataset;
    const response = await ask(run ? `?reading=${run}` : "./", { headers });
    if (response.ok) update(parsed(await response.text()));
    offline.hidden = true;
  } catch (error) {
    const text = `This page may be out of date. ${error.message}`;
    if (offline.dataset.text !== text) offline.replaceChildren(...asProse((offline.dataset.text = text)));
    offline.hidden = false;
  }
  setTimeout(follow, POLL_MS);
}

on("click", "#news :is(a, button)", () => (byId("news").hidden = true));
noteWhatWasSent(document);
setTimeout(follow, POLL_MS);
