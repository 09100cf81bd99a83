// The list of cards: loading it, moving through it, and keeping it current.
import { $, ask, counted, recall, remember, report } from "./base.js";
import { showCopies } from "./card.js";

const FEWEST_USEFUL_CARDS = 5;
const MOST_PAGES_TO_FIND_A_PLACE = 40;

export const list = $("#messages");
export const messageOf = new WeakMap();
export let selected = null;
// What is listed. A new view gets a new object, which ends the loading of the old one.
export let view = null;

export const liveCards = () => [...list.children].filter((card) => !card.inert);
export const cardWith = (key) => liveCards().find((card) => messageOf.get(card).key === key);

export function beside(card, direction) {
  do card = card?.[direction];
  while (card?.inert);
  return card ?? null;
}

export function isInView(card) {
  const { top, bottom } = card.getBoundingClientRect();
  return bottom > $("header").offsetHeight + 30 && top < innerHeight - $("footer").offsetHeight - 30;
}

export function select(card) {
  selected?.classList.remove("selected");
  selected = card ?? null;
  selected?.classList.add("selected");
  selected?.scrollIntoView({ block: "nearest" });
  if (selected) remember("place", messageOf.get(selected).time);
}

export function dropView() {
  view = null;
  select(null);
}

export async function startView(asked, render, keepsPlace) {
  const place = keepsPlace && !asked.order && recall("place");
  const mine = (view = { asked, render, after: "", upto: 0, total: 0 });
  list.replaceChildren();
  select(null);
  const atPlace = () => liveCards().find((card) => messageOf.get(card).time <= place);
  let pages = 0;
  await loadMore(() => place && !atPlace() && pages++ < MOST_PAGES_TO_FIND_A_PLACE);
  if (place && mine === view) select(atPlace() ?? selected);
}

function fetchPage({ asked }, after) {
  const parameters = { ...asked, grouped: Number(asked.grouped), partial: 1, after };
  return ask(`v1/messages?${new URLSearchParams(parameters)}`);
}

function unlisted(page) {
  const keys = new Set([...list.children].filter((card) => !card.dataset.gone).map((card) => messageOf.get(card).key));
  return page.messages.filter(({ key }) => !keys.has(key)).map((message) => view.render({ ...message, upto: page.upto }));
}

function noteFirstPage({ total, upto }) {
  Object.assign(view, { total, upto });
  $("#pick-all").textContent = `Select all ${total.toLocaleString()}`;
  $("#pick-all").hidden = total < 2;
}

export async function loadMore(isWanted = () => false) {
  const mine = view;
  if (!mine || mine.isLoading) return;
  mine.isLoading = true;
  // The most useful cards change with each decision, so only a few are fetched at a time.
  if (mine.asked.order && liveCards().length < FEWEST_USEFUL_CARDS) mine.after = "";
  try {
    while (mine.after !== null && (isWanted() || $("#end").getBoundingClientRect().top < 2 * innerHeight)) {
      $("#end").textContent = "Loading…";
      const page = await fetchPage(mine, mine.after);
      if (mine !== view) return;
      if (!mine.after) noteFirstPage(page);
      const wasEmpty = !liveCards().length;
      list.append(...unlisted(page));
      if (wasEmpty) select(liveCards()[0]);
      mine.after = page.next;
    }
  } finally {
    mine.isLoading = false;
  }
  showEnd();
}

function showEnd() {
  const isEmpty = view.after === null && !liveCards().length;
  $("#end").textContent = !isEmpty ? "" : view.asked.search ? "Nothing matches." : "Nothing is waiting here.";
}

// Nothing on the screen may move, or a click could land on a card that its user has not read.
function keepingStill(change) {
  const anchor = [...list.children].find(isInView);
  const before = anchor?.getBoundingClientRect().top;
  change();
  if (anchor) scrollBy(0, anchor.getBoundingClientRect().top - before);
}

// Take up what has arrived, and what colleagues and consumers have done.
export async function catchUp() {
  const mine = view;
  if (!mine || mine.isLoading) return false;
  const page = mine.asked.order ? null : await fetchPage(mine, "");
  const cards = liveCards();
  const keys = cards.map((card) => messageOf.get(card).key);
  const known = await ask("v1/standing", { ...mine.asked, keys: [...keys, ...(page?.messages ?? []).map((m) => m.key)] });
  if (mine !== view) return false;
  // Of the keys of one family of copies, the server answers for the first.
  const copies = new Map(known.messages.map((message) => [message.key, message.copies]));
  keepingStill(() => {
    for (const card of cards.filter((card) => card.isConnected && !card.inert)) {
      const message = messageOf.get(card);
      if (copies.has(message.key)) {
        Object.assign(message, { copies: copies.get(message.key), upto: known.upto });
        showCopies(card, message.copies);
      } else {
        markGone(card);
      }
    }
    if (page) insertArrivals({ ...page, messages: page.messages.filter(({ key }) => copies.has(key)) });
  });
  if (!selected && !cards.length) select(liveCards()[0]);
  await loadMore();
  return true;
}

function markGone(card) {
  card.inert = true;
  card.dataset.gone = "Decided or taken by somebody else";
  $(".pick", card).checked = false;
  if (card === selected) select(null);
}

function insertArrivals(page) {
  noteFirstPage(page);
  const arrivals = unlisted(page);
  const hadCards = list.children.length > 0;
  for (const card of arrivals) {
    insert(card);
    card.classList.toggle("unseen", hadCards);
  }
  // More may have come than one page holds, so paging goes over the list again.
  if (page.next && (arrivals.length === page.messages.length || view.after === null)) view.after = page.next;
  requestAnimationFrame(showUnseen);
}

export function insert(card) {
  const isOlder = (other) => view.asked.order || messageOf.get(other).time < messageOf.get(card).time;
  list.insertBefore(card, [...list.children].find(isOlder) ?? null);
}

function showUnseen() {
  const top = $("header").offsetHeight;
  for (const card of list.querySelectorAll(".unseen")) {
    if (card.getBoundingClientRect().top >= top) card.classList.remove("unseen");
  }
  const count = list.querySelectorAll(".unseen").length;
  $("#above").hidden = !count;
  $("#above").replaceChildren(`↑ ${counted(count, "new card")}`);
}

$("#above").onclick = () => {
  scrollTo(0, 0);
  select(liveCards()[0]);
};
addEventListener(
  "scroll",
  () => {
    showUnseen();
    loadMore().catch(report);
  },
  { passive: true },
);
