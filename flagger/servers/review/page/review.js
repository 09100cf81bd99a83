// Message text only ever reaches the page through textContent and text nodes.
"use strict";

const $ = (selector, within = document) => within.querySelector(selector);
const list = $("#messages");
const messageOf = new WeakMap();
const decided = [];
let overview = { queues: {}, labels: [] };
let queue = null;
let selected = null;
// What is still to be listed. A new view gets a new object, which ends the loading of the old one.
let view = null;
// Decisions go to the server one at a time, in the order of the keys.
let lastDecision = Promise.resolve();

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

async function ask(path, body) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const posted = body && {
    method: "POST",
    headers: { ...headers, "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  // Without the name and password that the page's own address may hold, which fetch refuses.
  const response = await fetch(new URL(path, location.origin + location.pathname), posted || { headers });
  const answer = await response.json();
  if (response.status === 401) {
    sessionStorage.removeItem("token");
    $("#sign-in-problem").textContent = token ? "That is not this flagger's token." : "";
    showSignIn(true);
  }
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

function showSignIn(shown) {
  $("#sign-in").hidden = !shown;
  $("main").hidden = $("nav").hidden = $("#search").hidden = shown;
  if (shown) $("#token").focus();
}

function notify(text) {
  $("#notice").hidden = false;
  $("#notice span").textContent = text;
  $("#undo").hidden = !decided.length;
}

// A failure stays until it is dismissed, whatever succeeds after it.
function report(error) {
  if (error.status === 401) return;
  const text = error.status ? `Sorry: ${error.message}.` : "flagger cannot be reached.";
  if ([...$("#problems").children].some((shown) => shown.firstChild.textContent === text)) return;
  const dismiss = element("button", "", "Dismiss");
  dismiss.onclick = () => dismiss.parentElement.remove();
  $("#problems").append(element("p", "", text, dismiss));
}

function renderCard(message) {
  const card = $("#card").content.firstElementChild.cloneNode(true);
  const verdict = message.queue ?? message.verdict;
  $(".verdict", card).textContent = $(".verdict", card).dataset.verdict = verdict;
  if (message.score !== null) $(".score", card).textContent = `${(100 * message.score).toFixed(1)} %`;
  const change = message.verdict !== verdict && `now ${message.verdict}`;
  $(".note", card).textContent = [change, message.note].filter(Boolean).join(", ");
  $(".id", card).title = message.id;
  $(".id", card).textContent = /\.(jsonl|ndjson)#/i.test(message.id) ? message.id : message.id.split("#")[0];
  if (message.time) {
    const style = { dateStyle: "medium", timeStyle: "short" };
    $("time", card).textContent = new Date(1000 * message.time).toLocaleString([], style);
  }
  for (const [name, value] of Object.entries(message.headers)) {
    $(".headers", card).append(`${name} `, element("bdi", "", value));
  }
  $(".opening", card).textContent = message.opening;
  $(".opening", card).hidden = $(".aside", card).hidden = !message.opening;
  for (const [text, pull] of message.pieces) {
    const piece = pull ? element("mark", pull > 0 ? "against" : "for", text) : text;
    if (pull) piece.style.setProperty("--pull", Math.abs(pull));
    $(".deciding", card).append(piece);
  }
  for (const { field, term, weight } of message.clues) {
    const signed = element("b", "", `${weight > 0 ? "+" : "−"}${Math.abs(weight).toFixed(1)} `);
    const name = field === "word" || field === "phrase" ? term : `${field}: ${term}`;
    $(".clues", card).append(element("bdi", weight > 0 ? "against" : "for", signed, name));
  }
  return card;
}

function renderQueued(message) {
  const card = renderCard(message);
  const label = message.queue === "unsure" ? message.label || overview.labels[0] : message.queue;
  const add = (className, target, ...text) => {
    const button = element("button", className, ...text);
    // The second half of a double click would land on the next message.
    button.onclick = (event) => event.detail < 2 && decide(card, target);
    $(".actions", card).append(button);
  };
  for (const other of overview.labels) if (other !== label) add("other", other, other);
  add("confirm", label, `Confirm ${label} `, element("kbd", "", "c"));
  add("release", "clean", "Release ", element("kbd", "", "r"));
  card.onclick = (event) => {
    if (event.target.closest("button")) return;
    if (card === selected && getSelection().isCollapsed) card.classList.toggle("open");
    select(card);
  };
  card.addEventListener("focusin", (event) => event.target.matches(":focus-visible") && select(card));
  messageOf.set(card, message);
  return card;
}

function beside(card, direction) {
  do card = card?.[direction];
  while (card?.inert);
  return card ?? null;
}

function isInView(card) {
  const { top, bottom } = card.getBoundingClientRect();
  return bottom > $("header").offsetHeight && top < innerHeight;
}

// A key never decides a card that is out of view. It selects the first that is seen instead.
function press(button) {
  if (selected && isInView(selected)) $(button, selected).click();
  else step([...list.children].find((card) => !card.inert && isInView(card)));
}

function select(card) {
  selected?.classList.remove("selected");
  selected = card;
  card?.classList.add("selected");
  card?.scrollIntoView({ block: "nearest" });
}

function renderQueues() {
  const tabs = Object.entries(overview.queues).map(([name, count]) => {
    const tab = element("button", "", name, element("span", "count", count.toLocaleString()));
    tab.setAttribute("aria-current", name === queue && !$("#search").value.trim());
    tab.onclick = () => {
      queue = name;
      $("#search").value = "";
      refresh().catch(report);
    };
    return tab;
  });
  $("nav").replaceChildren(...tabs);
}

async function refresh() {
  overview = await ask("v1/queues");
  const names = Object.keys(overview.queues);
  queue ??= names.find((name) => overview.queues[name]) ?? names[0];
  $("#model").textContent = `Model ${overview.model}`;
  showSignIn(false);
  await startView();
}

async function startView() {
  const search = $("#search").value.trim();
  view = { search, queues: search ? Object.keys(overview.queues) : [queue], after: "" };
  list.replaceChildren();
  select(null);
  renderQueues();
  await loadMore();
}

async function loadMore() {
  const mine = view;
  if (!mine || mine.isLoading) return;
  mine.isLoading = true;
  try {
    while (mine.queues.length && $("#end").getBoundingClientRect().top < 2 * innerHeight) {
      $("#end").textContent = mine.search ? "Searching…" : "Loading…";
      const asked = { queue: mine.queues[0], search: mine.search, after: mine.after };
      const page = await ask(`v1/messages?${new URLSearchParams(asked)}`);
      if (mine !== view) return;
      list.append(...page.messages.map((message) => renderQueued({ ...message, queue: asked.queue })));
      if (!selected) select($(".card:not([inert])", list));
      mine.after = page.next ?? "";
      if (!page.next) mine.queues.shift();
    }
  } finally {
    mine.isLoading = false;
  }
  const isEmpty = !mine.queues.length && !list.children.length;
  $("#end").textContent = !isEmpty ? "" : mine.search ? "Nothing matches." : "Nothing is waiting here.";
}

function recount(from, to, change) {
  overview.queues[from] -= change;
  if (to !== from && to in overview.queues) overview.queues[to] += change;
  renderQueues();
}

function inTurn(work) {
  lastDecision = lastDecision.then(work).then(() => void loadMore().catch(report), report);
}

function putBack(card, next) {
  list.insertBefore(card, next?.isConnected ? next : list.firstChild);
  select(card);
}

function decide(card, label) {
  const message = messageOf.get(card);
  const next = beside(card, "nextElementSibling");
  const shownIn = view;
  select(next ?? beside(card, "previousElementSibling"));
  // It stays in view until it is saved, so that nothing looks done that a reload would lose.
  card.inert = true;
  inTurn(async () => {
    try {
      const { undo } = await ask("v1/decide", { queue: message.queue, id: message.id, label });
      decided.push({ undo, message, label, next, shownIn, card });
    } catch (error) {
      if (error.status === 404) card.remove();
      throw error;
    } finally {
      card.inert = false;
    }
    card.remove();
    recount(message.queue, label, 1);
    notify(label === "clean" ? "Released." : `Confirmed as ${label}.`);
  });
}

function undo() {
  inTurn(async () => {
    if (!decided.length) return notify("There is nothing to undo.");
    const { undo, message, label, next, shownIn, card } = decided.at(-1);
    try {
      message.id = (await ask("v1/undo", { undo })).id;
    } catch (error) {
      if (error.status === 404 || error.status === 409) decided.pop();
      throw error;
    }
    decided.pop();
    recount(message.queue, label, -1);
    notify("Undone.");
    if (view === shownIn) putBack(card, next);
    else await startView();
  });
}

function afterPause(work) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(() => work().catch(report), 200);
  };
}

const step = (card) => card && select(card);
const KEYS = {
  c: () => press(".confirm"),
  r: () => press(".release"),
  u: undo,
  j: () => step(beside(selected, "nextElementSibling")),
  k: () => step(beside(selected, "previousElementSibling")),
  o: () => selected?.classList.toggle("open"),
  "/": () => $("#search").select(),
};

document.onkeydown = (event) => {
  if (event.target.matches("input, textarea")) {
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

$("#undo").onclick = undo;
const searchSoon = afterPause(startView);
$("#search").oninput = () => {
  // No key may act on a message of the list that is about to go.
  view = null;
  select(null);
  searchSoon();
};
$("#trial").oninput = afterPause(async () => {
  const text = $("#trial").value;
  const cards = text.trim() ? [renderCard(await ask("v1/explain", { text }))] : [];
  if (text === $("#trial").value) $("#tried").replaceChildren(...cards);
});
$("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("#token").value.replace(/[^ -~]/g, "").trim());
  $("#token").value = "";
  refresh().catch(report);
};
setInterval(() => {
  const isEmpty = view && !view.search && !view.queues.length && !list.children.length;
  if (isEmpty && !document.hidden) lastDecision.then(refresh).catch(report);
}, 10_000);
addEventListener("beforeunload", (event) => $("[inert]", list) && event.preventDefault());
addEventListener("scroll", () => loadMore().catch(report), { passive: true });
refresh().catch(report);
