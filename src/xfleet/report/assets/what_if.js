
"use strict";
// A panel that collects some changes to one run, and shows the step that the server predicts.

const TYPING_MS = 250;
const panel = byId("what-if");
let question = { run: null, findButton: () => null, asking: new AbortController(), typing: 0 };

function queryOfChanges() {
  const query = new URLSearchParams({ run: decodeURIComponent(question.run) });
  for (const change of byId("changes-asked").children) {
    const { fix, name, how, percent } = Object.fromEntries(all("[name]", change).map((each) => [each.name, each]));
    if (fix) query.append("fix", fix.value);
    if (!how) continue;
    percent.parentElement.hidden = how.value !== "scale";
    if (!name.value.trim()) continue;
    query.append(how.value, name.value.trim());
    if (how.value === "scale") query.append("factor", percent.valueAsNumber / 100);
  }
  return query;
}

async function predict() {
  question.asking.abort();
  const { signal } = (question.asking = new AbortController());
  const [query, answer] = [queryOfChanges(), byId("prediction")];
  answer.ariaBusy = true;
  let contents = [made("p", { className: "quiet" }, "Name some work, or choose “What if…” on a finding, a scope or an op.")];
  try {
    if (panel.querySelector("label:not([hidden]) :invalid")) throw new Error("A percentage is a number from 0 up.");
    if (query.size > 1) contents = parsed(await (await ask(`whatif?${query}`, { signal })).text()).body.children;
  } catch (error) {
    contents = [made("p", { className: "alarm" }, ...asProse(error.message))];
  }
  if (signal.aborted) return;
  answer.replaceChildren(...contents);
  answer.ariaBusy = false;
}

/** About a finding, or about a name, or blank. What is already in the list is not added twice. */
function addChange({ fix, name = "" }, title) {
  const [field, value] = fix ? ["fix", fix] : ["name", decodeURIComponent(name)];
  let input = all(`[name=${field}]`, panel).find((each) => each.value === value);
  if (!input) {
    const change = byId(fix ? "a-fix" : "a-change").content.firstElementChild.cloneNode(true);
    input = Object.assign(change.querySelector(`[name=${field}]`), { value });
    change.querySelector(".text")?.append("Fixed: ", ...asProse(title));
    byId("changes-asked").append(change);
  }
  input.parentElement.querySelector(fix ? "button" : value ? "[name=percent]" : "[name=name]").focus();
  predict();
}

function closePanel() {
  if (panel.contains(document.activeElement)) question.findButton()?.focus({ preventScroll: true });
  panel.hidden = true;
  byId("changes-asked").replaceChildren();
  byId("prediction").replaceChildren();
}

on("click", ".what-if", (button) => {
  const { run, title } = button.closest(".run").dataset;
  question = { ...question, run, findButton: finderOf(button) };
  panel.querySelector(".which").textContent = title;
  panel.hidden = false;
  addChange(button.dataset, button.closest(".card")?.querySelector(".title").textContent);
});
on("click", "#what-if .add", () => addChange({}));
on("click", "#what-if .remove", (button) => {
  button.parentElement.remove();
  panel.querySelector(".add").focus();
  predict();
});
on("click", "#what-if .close", closePanel);
on("keydown", "body:not(:has(dialog[open]))", (_, event) => event.key === "Escape" && closePanel());
on("submit", "#what-if", (_, event) => event.preventDefault());
on("input", "#what-if", () => {
  clearTimeout(question.typing);
  question.typing = setTimeout(predict, TYPING_MS);
});
for (const type of ["routed", "updated"]) {
  document.addEventListener(type, () => {
    if (shownView().dataset.run !== question.run) closePanel();
    else if (type === "updated" && !panel.hidden) predict();
  });
}
