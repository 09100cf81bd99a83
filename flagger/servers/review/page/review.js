// Puts the page together: the queues' tabs, the tools, the keys, and the watch for changes.
import { $, afterPause, ask, element, recall, remember, report, showSignIn } from "./base.js";
import { renderCard } from "./card.js";
import * as decisions from "./decisions.js";
import { showHistory } from "./history.js";
import { beside, catchUp, dropView, isInView, liveCards, messageOf, select, selected, startView } from "./list.js";

const WATCH_MILLISECONDS = 2000;
const HISTORY_MILLISECONDS = 60_000;
const EVERYTHING = "";

let overview = null;
let caughtUpWith = null;
const chosen = recall("view", { queue: null, search: "", order: "", grouped: true });

function renderQueued(message) {
  const card = renderCard(message);
  messageOf.set(card, message);
  decisions.renderCardActions(card);
  $(".pick", card).checked = decisions.isPickedAlready(message);
  $(".pick", card).onchange = (event) => decisions.pick(card, event.target.checked);
  card.onclick = (event) => event.target.closest(".actions") || select(card);
  card.addEventListener("focusin", (event) => event.target.matches(":focus-visible") && select(card));
  return card;
}

function renderQueues() {
  const everything = Object.values(overview.queues).reduce((total, count) => total + count, overview.clean);
  const tabs = [...Object.entries(overview.queues), [EVERYTHING, everything]].map(([name, count]) => {
    const tab = element("button", "", name || "everything", element("span", "count", count.toLocaleString()));
    tab.setAttribute("aria-current", name === chosen.queue && !chosen.search);
    tab.onclick = () => choose({ queue: name, search: ($("#search").value = "") });
    return tab;
  });
  const drawn = (each) => [...each].map((tab) => tab.outerHTML).join();
  if (drawn(tabs) !== drawn($("nav").children)) $("nav").replaceChildren(...tabs);
}

async function fetchOverview() {
  overview = await ask("v1/queues");
  const names = Object.keys(overview.queues);
  if (![EVERYTHING, ...names].includes(chosen.queue)) {
    chosen.queue = names.find((name) => overview.queues[name]) ?? names[0];
  }
  decisions.useLabels(overview.labels, refresh);
  $("#model").textContent = `Model ${overview.model}`;
  $("#filling").hidden = !overview.is_filling;
  renderQueues();
}

async function refresh() {
  await fetchOverview();
  if (overview.revision !== caughtUpWith && (await catchUp())) {
    caughtUpWith = overview.revision;
    decisions.showPicked();
  }
}

async function showView(keepsPlace = false) {
  decisions.pickAll(false);
  await fetchOverview();
  showSignIn(false);
  remember("view", chosen);
  caughtUpWith = overview.revision;
  await startView({ ...chosen, queue: chosen.search ? EVERYTHING : chosen.queue }, renderQueued, keepsPlace);
}

function choose(changes) {
  Object.assign(chosen, changes);
  dropView();
  decisions.inTurn(showView);
}

// A key never decides a card that is out of view. It selects the first that is seen instead.
function press(key) {
  const button = (within) => $(`.actions [data-key="${key}"]`, within);
  if (!$("#picked").hidden) button($("#picked"))?.click();
  else withSeenCard((card) => button(card)?.click());
}

function withSeenCard(action) {
  if (selected && isInView(selected)) action(selected);
  else step(liveCards().find(isInView));
}

function stepQueue(places) {
  const tabs = [...$("nav").children];
  tabs.at((tabs.findIndex((tab) => tab.ariaCurrent === "true") + places) % tabs.length).click();
}

const step = (card) => card && select(card);
const KEYS = {
  ...Object.fromEntries([..."crn123456789"].map((key) => [key, () => press(key)])),
  u: () => decisions.undo(showView),
  j: () => step(selected ? beside(selected, "nextElementSibling") : liveCards().find(isInView)),
  k: () => step(selected ? beside(selected, "previousElementSibling") : liveCards().find(isInView)),
  l: () => stepQueue(1),
  h: () => stepQueue(-1),
  x: () => withSeenCard((card) => decisions.pick(card, !$(".pick", card).checked)),
  a: () => decisions.pickAll(true),
  escape: () => decisions.pickAll(false),
  o: () => selected?.classList.toggle("open"),
  "/": () => $("#search").select(),
};

document.onkeydown = (event) => {
  if ($("#new-label").open) return;
  if (event.target.matches("input:not([type=checkbox]), textarea")) {
    const leaves = event.key === "Escape" || (event.key === "Enter" && event.target.id === "search");
    if (leaves && !event.isComposing) event.target.blur();
    return;
  }
  // By its place on the keyboard when it types no Latin letter, as under a Korean layout.
  const key = /^[ -~]$/.test(event.key) ? event.key : event.code.replace("Key", "");
  const action = KEYS[key.toLowerCase()];
  const mayRepeat = action === KEYS.j || action === KEYS.k;
  if (!action || event.ctrlKey || event.metaKey || event.altKey || (event.repeat && !mayRepeat)) return;
  event.preventDefault();
  action();
};

function start() {
  decisions.inTurn(async () => {
    await showView(true);
    decisions.notify("");
    await showHistory();
  });
}

// A lost connection is not reported here, since nobody asked for anything.
function repeat(work, milliseconds) {
  setTimeout(async () => {
    if (overview && !document.hidden && !$("main").hidden) await decisions.inTurn(() => work().catch(() => {}));
    repeat(work, milliseconds);
  }, milliseconds);
}

$("#search").value = chosen.search;
$("#order").value = chosen.order;
$("#grouped").checked = chosen.grouped;
$("#undo").onclick = KEYS.u;
$("#pick-all").onclick = () => decisions.pickAll($("#picked").hidden);
$("#order").onchange = () => {
  // The mistakes that teach most are often among the clean messages.
  choose({ order: $("#order").value, ...($("#order").value && { queue: EVERYTHING }) });
  $("#order").blur();
};
$("#grouped").onchange = () => choose({ grouped: $("#grouped").checked });
const searchSoon = afterPause(async () => choose({ search: $("#search").value.trim() }));
$("#search").oninput = () => {
  // No key may act on a message of the list that is about to go.
  dropView();
  searchSoon();
};
$("#trial").oninput = afterPause(async () => {
  const text = $("#trial").value;
  const cards = text.trim() ? [renderCard(await ask("v1/explain", { text }))] : [];
  if (text === $("#trial").value) $("#tried").replaceChildren(...cards);
});
$("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  remember("token", $("#token").value.replace(/[^ -~]/g, "").trim());
  $("#token").value = "";
  start();
};
$("#history").ontoggle = () => overview && showHistory().catch(report);
for (const part of document.querySelectorAll("aside details")) part.open = innerWidth > 800;
addEventListener("beforeunload", (event) => decisions.isSaving() && event.preventDefault());
history.scrollRestoration = "manual";
repeat(refresh, WATCH_MILLISECONDS);
repeat(showHistory, HISTORY_MILLISECONDS);
start();
