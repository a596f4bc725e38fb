
"use strict";
// Hands a trace to the viewer in the frame. It goes by a message, so it never leaves the browser.
// The fragment of the address says which trace.

const PATIENCE_MS = 15000;
const frame = document.querySelector("iframe");
const viewer = new URL(frame.src).origin;
const say = (text) => (document.getElementById("status").textContent = text);

function viewerAnswers() {
  return new Promise((resolve) => {
    const pings = setInterval(() => frame.contentWindow.postMessage("PING", "*"), 50);
    const worry = setTimeout(say, PATIENCE_MS, `${viewer} does not answer. --perfetto URL names another viewer.`);
    addEventListener("message", (message) => {
      if (message.source !== frame.contentWindow || message.data !== "PONG") return;
      clearInterval(pings);
      clearTimeout(worry);
      resolve();
    });
  });
}

async function show() {
  const asked = location.hash.slice(1);
  const isReady = viewerAnswers();
  const response = await fetch(`trace?${asked}`);
  if (!response.ok) throw new Error(await response.text());
  const about = JSON.parse(response.headers.get("X-Timeline"));
  document.getElementById("title").textContent = document.title = about.title;
  const buffer = await response.arrayBuffer();
  say("Waiting for the viewer…");
  await isReady;
  frame.contentWindow.postMessage({ perfetto: { buffer, title: document.title } }, viewer, [buffer]);
  frame.focus(); // For its keys.

  const [events, kept] = [about.events, about.events - about.events_dropped].map((n) => n.toLocaleString("en"));
  say([...about.notes, about.events_dropped ? `These are the longest ${kept} of ${events} events.` : `${events} events.`].join(" "));
  const hasMore = about.events_dropped && !new URLSearchParams(asked).has("whole");
  Object.assign(document.getElementById("whole"), { href: `#${asked}&whole`, hidden: !hasMore });
}

document.getElementById("home").hidden = !!frameElement; // The report is then right behind it.
onhashchange = () => location.reload(); // A viewer takes one trace.
show().catch((error) => {
  frame.remove();
  say(`There is no timeline: ${error.message}`);
});
