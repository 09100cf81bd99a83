// Deciding one card or many, and undoing that.
import { $, ask, counted, element, recall, remember, report } from "./base.js";
import { ruleWarning } from "./card.js";
import { beside, cardWith, list, liveCards, loadMore, messageOf, select, selected, view } from "./list.js";

const MOST_UNDOS = 200;
const undoable = recall("undoable", []);
// Requests that change or read the list go one at a time, in the order of the keys.
let lastTurn = Promise.resolve();
// "Select all" also takes the cards that are not loaded, as they were when it was pressed.
let wholeView = null;
let known = { labels: [], refresh: async () => {} };

export function useLabels(labels, refresh) {
  const hasChanged = labels.join() !== known.labels.join();
  known = { labels, refresh };
  if (hasChanged) for (const card of list.children) renderCardActions(card);
}

export function renderCardActions(card) {
  renderActions($(".actions", card), likelyLabel(messageOf.get(card)), () => [card]);
}

export function inTurn(work) {
  return (lastTurn = lastTurn.then(work).catch(report));
}

export const isSaving = () => Boolean($("[inert]:not([data-gone])", list));

export function notify(text) {
  $("#notice span").textContent = text;
  $("#undo").hidden = !undoable.length;
  remember("undoable", undoable.slice(-MOST_UNDOS));
}

// The buttons of a card or of a selection. Each says in `data-key` which key presses it.
function renderActions(into, confirmed, cards) {
  const add = (className, key, text, action) => {
    const button = element("button", className, `${text} `, element("kbd", "", key));
    button.dataset.key = key;
    // The second half of a double click would land on the next message.
    button.onclick = (event) => event.detail < 2 && action();
    return button;
  };
  const giving = (label) => () => decide(cards(), label);
  const labels = known.labels.map((label, place) => add("other", `${place + 1}`, label, giving(label)));
  for (const [place, button] of labels.entries()) button.hidden = known.labels[place] === confirmed;
  into.replaceChildren(
    ...labels,
    add("other", "n", "New label", () => askForLabel(cards())),
    ...(confirmed ? [add("confirm", "c", `Confirm ${confirmed}`, giving(confirmed))] : []),
    add("release", "r", "Release", giving("clean")),
  );
}

function likelyLabel({ queue, label }) {
  return known.labels.includes(queue) ? queue : label || known.labels[0];
}

function askForLabel(cards) {
  const dialog = $("#new-label");
  dialog.returnValue = $("#label-name").value = "";
  dialog.onclose = () => dialog.returnValue && decide(cards, $("#label-name").value.trim(), true);
  dialog.showModal();
}

const pickedCards = () => liveCards().filter((card) => $(".pick", card).checked);

export function showPicked() {
  const cards = pickedCards();
  const messages = cards.map((card) => messageOf.get(card));
  const count = wholeView?.total ?? messages.reduce((total, { copies }) => total + copies, 0);
  const labels = new Set(messages.map(likelyLabel));
  $("#picked").hidden = !cards.length;
  $("#picked span").textContent = `${counted(count, "message")} selected`;
  renderActions($("#picked .actions"), labels.size === 1 && [...labels][0], pickedCards);
}

export function pickAll(isPicked) {
  wholeView = isPicked && view ? { upto: view.upto, total: view.total } : null;
  for (const card of liveCards()) $(".pick", card).checked = isPicked;
  showPicked();
}

// A card that is loaded after "Select all" belongs to the selection, unless it arrived later.
export const isPickedAlready = ({ key }) => wholeView !== null && parseInt(key) <= wholeView.upto;

export function pick(card, isPicked) {
  wholeView = null;
  $(".pick", card).checked = isPicked;
  showPicked();
}

function decide(cards, label, isNewLabel = false) {
  if (!view || !cards.length) return;
  const messages = cards.map((card) => messageOf.get(card));
  const all = cards.every((card) => $(".pick", card).checked) && wholeView;
  const chosen = all
    ? { all: true, upto: all.upto }
    : { keys: messages.map(({ key }) => key), upto: Math.max(...messages.map(({ upto }) => upto)) };
  const decision = { ...view.asked, ...chosen, label, is_new_label: isNewLabel };
  // A card stays in view until it is saved, so that nothing looks done that a reload would lose.
  for (const card of cards) card.inert = true;
  if (selected?.inert) select(beside(selected, "nextElementSibling") ?? beside(selected, "previousElementSibling"));
  wholeView = null;
  showPicked();
  inTurn(async () => {
    try {
      const { undo, messages: count } = await ask("v1/decide", decision);
      undoable.push({ undo, key: messages[0].key, time: messages[0].time });
      const what = count > 1 ? counted(count, "message") : "it";
      const warning = messages.filter(({ verdict }) => verdict !== label).map(ruleWarning).find(Boolean) ?? "";
      notify(`${label === "clean" ? `Released ${what}` : `Labelled ${what} ${label}`}. ${warning}`);
    } catch (error) {
      if (error.status !== 404) {
        for (const card of cards) card.inert = false;
        showPicked();
        throw error;
      }
      report(error);
    }
    for (const card of [...cards, ...list.querySelectorAll("[data-gone]")]) card.remove();
    if (!isSaving()) await known.refresh();
  }).then(() => loadMore().catch(report));
}

export function undo(showView) {
  inTurn(async () => {
    if (!undoable.length) return notify("There is nothing to undo.");
    const { undo, key, time } = undoable.at(-1);
    try {
      await ask("v1/undo", { undo });
    } catch (error) {
      if (error.status === 404 || error.status === 409) undoable.pop();
      notify("");
      throw error;
    }
    undoable.pop();
    notify("Undone.");
    remember("place", time);
    await showView(true);
    select(cardWith(key) ?? selected);
  });
}
