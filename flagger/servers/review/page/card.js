// Draws one message as a card.
import { $, element, shownTime } from "./base.js";

const HEADERS_ON_A_CLOSED_CARD = 4;

// Whether a text is cut short can only be told once it is laid out.
const watcher = new ResizeObserver((changes) => {
  for (const { target: card } of changes) {
    if (!card.isConnected) watcher.unobserve(card);
    const isCut = [...card.querySelectorAll(".text")].some((text) => text.scrollHeight > text.clientHeight + 1);
    card.classList.toggle("long", isCut);
    $(".more", card).hidden = card.classList.contains("open") || !(isCut || $(".extra", card));
  }
});

export function renderCard(message) {
  const card = $("#card").content.firstElementChild.cloneNode(true);
  const verdict = message.queue || message.verdict;
  $(".verdict", card).textContent = $(".verdict", card).dataset.verdict = verdict;
  if (message.score !== null) $(".score", card).textContent = `${(100 * message.score).toFixed(1)} %`;
  const state = { reviewed: "reviewed", taken: "taken by a consumer" }[message.state];
  const change = message.verdict !== verdict && `now ${message.verdict}`;
  $(".note", card).textContent = [state, change, message.note].filter(Boolean).join(", ");
  $(".id", card).textContent = $(".id", card).title = message.name;
  if (message.time) $("time", card).textContent = shownTime(message.time);
  showCopies(card, message.copies);
  for (const [place, [name, value]] of Object.entries(message.headers).entries()) {
    const isExtra = place >= HEADERS_ON_A_CLOSED_CARD || name === "message-id";
    $(".headers", card).append(element("span", isExtra ? "extra" : "", `${name} `, element("bdi", "", value)));
  }
  renderText(card, message);
  renderEnclosed(card, message);
  $(".warning", card).hidden = !message.rule;
  $(".warning", card).textContent = ruleWarning(message);
  for (const { field, term, weight } of message.clues) {
    const signed = element("b", "", `${weight > 0 ? "+" : "−"}${Math.abs(weight).toFixed(1)} `);
    const name = ["word", "phrase", "signal", "disguise"].includes(field) ? term : `${field}: ${term}`;
    $(".clues", card).append(element("bdi", weight > 0 ? "against" : "for", signed, name));
  }
  $(".more", card).onclick = () => card.classList.add("open");
  watcher.observe(card);
  return card;
}

export function showCopies(card, copies) {
  $(".copies", card).textContent = copies > 1 ? `${copies.toLocaleString()} copies` : "";
}

export function ruleWarning({ rule, verdict }) {
  return rule && `The rule “${rule}” will make such messages ${verdict} again, until you change it in the config.`;
}

function renderText(card, message) {
  $(".opening", card).textContent = message.opening;
  $(".opening", card).hidden = $(".later", card).hidden = !message.opening;
  $(".cut", card).hidden = !message.is_cut;
  for (const [text, pull] of message.pieces) {
    const piece = pull ? element("mark", pull > 0 ? "against" : "for", text) : text;
    if (pull) piece.style.setProperty("--pull", Math.abs(pull));
    $(".deciding", card).append(piece);
  }
}

function renderEnclosed(card, { attachments, links }) {
  const list = $(".enclosed", card);
  for (const name of attachments) {
    // A control character can make "exe.pdf" of "fdp.exe".
    list.append(element("li", "", "attachment ", element("bdi", "", name.replace(/\p{Cf}/gu, "�"))));
  }
  for (const [place, { host, text, misleads }] of links.entries()) {
    const shown = misleads ? [" but shows ", element("bdi", "", text)] : [];
    const kind = misleads ? "misleads" : place > 2 ? "extra" : "";
    list.append(element("li", kind, "links to ", element("bdi", "", host), ...shown));
  }
}
