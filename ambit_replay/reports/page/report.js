"use strict";
// Text reaches the page only as text nodes. The page holds one screenful of cases and one run at a time.
const MAX_CELLS = 300, MAX_MARKS = 10, REPEATS_AT_ONCE = 20, BLOCKS_AT_ONCE = 100, MAX_COLOURED_LINES = 500;
const TRIALS = ["passed", "failed", "violation"];
const INVISIBLE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const cases = data.cases.map((each, index) => ({
  ...each, index, cells: data.arms.map(() => []), words: [each.label, each.id, ...each.tags].join("\n").toLowerCase(),
}));
data.runs.forEach(([place, arm, number, state, reason, endings, seconds, tokens, cost, digest, first, late], index) =>
  cases[place].cells[arm].push({ index, number, state, reason, endings, seconds, tokens, cost, digest, first, late }));
// What every case has tells none apart, so the grid leaves it out.
const labelsOf = (each) => [each.standing, ...each.tags];
const universal = labelsOf(cases[0]).filter((label) => cases.every((each) => labelsOf(each).includes(label)));
let details, page = 0;

function visible(text) {
  return String(text).replace(INVISIBLE, (sign) => {
    const code = sign.charCodeAt(0).toString(16).padStart(2, "0");
    return (code.length > 2 ? "\\u" : "\\x") + code;
  });
}

function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.map((child) => (child instanceof Node ? child : visible(child))));
  return node;
}

function button(attributes, action, ...children) {
  const node = element("button", attributes, ...children);
  node.addEventListener("click", action);
  return node;
}

const mark = (state) => element("i", { class: `mark ${state}`, "aria-hidden": "true" });
const count = (runs, ...states) => runs.filter((run) => states.includes(run.state)).length;
const share = (runs) => count(runs, "passed") / count(runs, ...TRIALS);

function isWanted(each, arms) {
  const cells = arms.map((arm) => each.cells[arm]), shares = cells.map(share).filter((value) => !Number.isNaN(value));
  const [state, standing, only] = ["state", "standing", "only"].map((id) => byId(id).value);
  return each.words.includes(byId("search").value.trim().toLowerCase())
    && (!standing || each.standing === standing)
    && cells.some((runs) => (state ? count(runs, state) : runs.length))
    && (only !== "differing" || new Set(shares).size > 1)
    && (only !== "unsteady" || shares.some((value) => value > 0 && value < 1));
}

function cell(each, arm) {
  const runs = each.cells[arm];
  if (!runs.length) return element("td", { class: "faint" }, "not planned");
  const states = [...new Set(runs.map((run) => run.state))].sort();
  const marks = runs.length <= MAX_MARKS
    ? runs.map((run) => mark(run.state))
    : states.flatMap((state) => [mark(state), element("span", {}, count(runs, state))]);
  const said = states.map((state) => `${count(runs, state)} ${state}`).join(", ");
  const label = visible(`${data.arms[arm]} on ${each.label}: ${said}`), rate = data.rates[`${each.index},${arm}`];
  return element("td", {}, button({ tabindex: -1, "aria-label": label, title: said }, () => openCell(each, arm),
    ...marks, ...(rate ? [element("span", {}, rate)] : [])));
}

function drawGrid() {
  const arms = byId("arm").value ? [Number(byId("arm").value)] : data.arms.map((_, index) => index);
  const wanted = cases.filter((each) => isWanted(each, arms));
  const size = Math.max(1, Math.min(50, Math.floor(MAX_CELLS / arms.length)));
  const last = Math.max(0, Math.ceil(wanted.length / size) - 1);
  page = Math.max(0, Math.min(page, last));
  const shown = wanted.slice(page * size, (page + 1) * size);
  const headings = ["Case", ...arms.map((arm) => data.arms[arm])].map((name) => element("th", { scope: "col" }, name));
  const rows = shown.map((each) => element("tr", {},
    element("th", { scope: "row" }, each.label,
      element("small", {}, labelsOf(each).filter((label) => !universal.includes(label)).join(", "))),
    ...arms.map((arm) => cell(each, arm))));
  byId("grid").replaceChildren(element("thead", {}, element("tr", {}, ...headings)), element("tbody", {}, ...rows));
  byId("grid").querySelector("button")?.setAttribute("tabindex", 0);
  byId("showing").textContent = shown.length
    ? `Cases ${page * size + 1} to ${page * size + shown.length} of ${wanted.length}` : "No case matches.";
  byId("previous").setAttribute("aria-disabled", page === 0);
  byId("next").setAttribute("aria-disabled", page === last);
}

// The grid is one stop for Tab, and the arrow keys move within it.
function moveInGrid(event) {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  const from = event.target.closest("td");
  if (!step || !from || event.altKey || event.metaKey) return;
  event.preventDefault();
  for (let row = from.parentElement.rowIndex, column = from.cellIndex; ;) {
    const next = byId("grid").rows[(row += step[0])]?.cells[(column += step[1])];
    if (!next) return;
    if (next.querySelector("button")) return next.querySelector("button").focus();
  }
}

function openCell(each, arm) {
  const runs = each.cells[arm], state = byId("state").value;
  byId("run-title").textContent = visible(`${data.arms[arm]} on ${each.label}`);
  drawRun(each, runs, Math.max(0, runs.findIndex((run) => (state ? run.state === state : run.state !== "passed"))));
  byId("run").showModal();
  byId("run").scrollTop = 0;
}

function drawRepeats(each, runs, chosen) {
  const start = chosen - (chosen % REPEATS_AT_ONCE), end = start + REPEATS_AT_ONCE;
  const choose = (place) => () => {
    drawRun(each, runs, place);
    byId("repeats").querySelector("[aria-pressed=true]").focus();
  };
  const repeats = runs.slice(start, end).map((run, offset) => button(
    { "aria-pressed": start + offset === chosen, "aria-label": `Repeat ${run.number}: ${run.state}` },
    choose(start + offset), mark(run.state), ` ${run.number}`));
  if (start > 0) repeats.unshift(button({}, choose(start - 1), "Earlier"));
  if (end < runs.length) repeats.push(button({}, choose(end), "Later"));
  byId("repeats").replaceChildren(...(runs.length > 1 ? repeats : []));
}

function drawRun(each, runs, chosen) {
  details ??= byId("details").textContent.split("\n");
  const run = runs[chosen];
  const detail = JSON.parse(details[run.index]) ?? { notes: ["This run's details are not in the page."], sections: {} };
  const facts = Object.entries({
    State: element("strong", {}, mark(run.state), ` ${run.state}`),
    Why: run.reason,
    "First verdict": run.first && `${run.first}, before the oracle was corrected`,
    Planned: run.late && "after earlier results were known",
    Attempts: run.endings.join(", then "),
    Time: run.seconds === null ? "" : `${run.seconds} s`,
    "Model use": run.tokens === 0 ? "" : `tokens ${run.tokens ?? "unknown"}, cost ${run.cost?.toPrecision(3) ?? "unknown"}`,
    Case: each.id,
    "Signed run": run.digest,
  }).filter(([, value]) => value);
  drawRepeats(each, runs, chosen);
  byId("run-body").replaceChildren(
    element("dl", {}, ...facts.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)])),
    ...detail.notes.map((note) => element("p", { class: "banner warning" }, note)),
    ...Object.entries(detail.sections).map(([title, blocks]) =>
      addBlocks(element("details", { open: "" }, element("summary", {}, title)), blocks)));
}

function addBlocks(section, blocks) {
  section.append(...blocks.slice(0, BLOCKS_AT_ONCE).flatMap(block));
  const rest = blocks.slice(BLOCKS_AT_ONCE);
  const more = button({}, () => { more.remove(); addBlocks(section, rest); }, `Show more (${rest.length} left)`);
  if (rest.length) section.append(more);
  return section;
}

function block([label, text, kind]) {
  const heading = ["text", "diff", "call"].includes(kind)
    ? element("h4", { class: kind }, label) : element("h4", {}, mark(kind), ` ${kind}: ${label}`);
  const lines = kind === "diff" ? text.split("\n") : [];
  const content = lines.length && lines.length <= MAX_COLOURED_LINES
    ? lines.map((line) => element("span", { class: { "+": "added", "-": "removed" }[line[0]] ?? "" }, `${line}\n`))
    : [text];
  return text ? [heading, element("pre", {}, ...content)] : [heading];
}

for (const id of ["search", "state", "arm", "standing", "only"]) {
  byId(id).addEventListener("input", () => { page = 0; drawGrid(); });
}
byId("previous").addEventListener("click", () => { page -= 1; drawGrid(); });
byId("next").addEventListener("click", () => { page += 1; drawGrid(); });
byId("grid").addEventListener("keydown", moveInGrid);
byId("grid").addEventListener("focusin", (event) => {
  byId("grid").querySelector("[tabindex='0']")?.setAttribute("tabindex", -1);
  event.target.setAttribute("tabindex", 0);
});
for (const link of document.querySelectorAll("a[data-standing]")) {
  link.addEventListener("click", () => {
    byId("standing").value = link.dataset.standing;
    byId("only").value = "differing";
    page = 0;
    drawGrid();
  });
}
byId("close").addEventListener("click", () => byId("run").close());
byId("run").addEventListener("click", (event) => {
  if (event.target === byId("run") && event.clientX < byId("run").getBoundingClientRect().left) byId("run").close();
});
drawGrid();
