
"use strict";
// The timeline that the address names, in Perfetto, over the page. The trace goes to the viewer by
// a message, so it never leaves the browser.

const TIMELINE = "#timeline?";
const PATIENCE_MS = 15000;
const UNFOLD_TRACKS = JSON.stringify([{ id: "dev.perfetto.ExpandTracksByRegex", args: [".*"] }]);
const dialog = byId("timeline");
const say = (text, isError = false) => {
  byId("status").replaceChildren(...asProse(text));
  byId("status").classList.toggle("alarm", isError);
};
let opened = null; // Its address, and what stops the work on it.

function every(ms, signal, action) {
  const timer = setInterval(action, ms);
  signal.addEventListener("abort", () => clearInterval(timer));
}

/** Only now is the viewer loaded, since it may come from another site. Embedded, it has no analytics. */
function loadViewer(more, signal) {
  const query = new URLSearchParams({ mode: "embedded", startupCommands: UNFOLD_TRACKS, ...more });
  const frame = made("iframe", { title: "Perfetto", src: `${dialog.dataset.viewer}#!/viewer?${query}` });
  const { origin } = new URL(frame.src);
  dialog.append(frame);
  const answered = new AbortController();
  const waiting = AbortSignal.any([signal, answered.signal]);
  every(50, waiting, () => frame.contentWindow.postMessage("PING", "*"));
  every(PATIENCE_MS, waiting, () => say(`${origin} does not answer. \`--perfetto URL\` names another viewer.`, true));
  return new Promise((resolve) => {
    const listener = ({ source, data }) => {
      if (source !== frame.contentWindow || data !== "PONG") return;
      answered.abort();
      resolve((perfetto) => frame.contentWindow.postMessage({ perfetto }, origin, [perfetto.buffer]));
    };
    addEventListener("message", listener, { signal: waiting });
  });
}

/** Perfetto adds to the history, unseen by us, so Back would do nothing. An entry on top is seen. */
function stayOnTopOfTheHistory(signal) {
  let { length } = history;
  every(100, signal, () => {
    if (history.length !== length) history.pushState({}, "");
    length = history.length;
  });
}

async function show(query, signal) {
  const response = await ask(`trace?${query}`, { signal });
  const about = JSON.parse(response.headers.get("X-Timeline"));
  const buffer = await response.arrayBuffer();
  signal.throwIfAborted();
  document.title = `${about.title} · xfleet`;
  dialog.querySelector("h3").replaceChildren(...asProse(about.heading ?? about.title));
  dialog.querySelector(".text").replaceChildren(...asProse(about.sentence ?? ""));
  byId("title").textContent = about.heading ? `${about.title}.` : "";
  say("Waiting for the viewer…");
  stayOnTopOfTheHistory(signal);
  const send = await loadViewer(about.viewer_arguments, signal);
  send({ buffer, title: about.title });

  const [events, kept] = [about.events, about.events - about.events_dropped].map((n) => n.toLocaleString("en"));
  say([about.events_dropped ? `These are the longest ${kept} of ${events} events.` : `${events} events.`, ...about.notes].join(" "));
  const hasMore = about.events_dropped && !new URLSearchParams(query).has("whole");
  Object.assign(byId("whole"), { href: `${TIMELINE}${query}&whole`, hidden: !hasMore });
}

function openTimeline() {
  const stop = new AbortController();
  opened = { address: location.hash, stop };
  dialog.querySelector("h3").textContent = "Timeline";
  dialog.querySelector(".text").textContent = byId("title").textContent = "";
  byId("whole").hidden = true;
  say("Making the trace…");
  dialog.showModal();
  show(location.hash.slice(TIMELINE.length), stop.signal).catch((error) => {
    if (!stop.signal.aborted) say(`There is no timeline: ${error.message}`, true);
  });
}

/** Back to where the reader came from. If that was not this page, on to the timeline's run. */
function leaveTimeline() {
  const earlier = window.navigation?.entries().slice(0, navigation.currentEntry.index) ?? [];
  const from = earlier.findLast((entry) => entry.sameDocument && !entry.url.includes(TIMELINE));
  if (from) return void navigation.traverseTo(from.key);
  history.replaceState({}, "", `#${shownView().id}`);
  route();
}

document.addEventListener("routed", () => {
  if (location.hash === opened?.address) return leaveTimeline(); // Back, from our entry on top.
  opened?.stop.abort();
  opened = null;
  dialog.querySelector("iframe")?.remove();
  if (!location.hash.startsWith(TIMELINE)) return dialog.close();
  const run = new URLSearchParams(location.hash.slice(TIMELINE.length)).get("run");
  showView(all(".run").find((view) => decodeURIComponent(view.dataset.run) === run) ?? shownView());
  openTimeline();
});
on("click", "#timeline .close", () => dialog.close());
dialog.addEventListener("close", () => opened && !dialog.open && leaveTimeline());
// The viewer has the keys only while the pointer is in it, so that Escape works again outside.
dialog.querySelector("header").addEventListener("pointerenter", () => {
  if (document.activeElement.matches("iframe")) dialog.querySelector(".close").focus();
});
