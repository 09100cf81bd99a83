// Draws the overview: verdicts and corrections on each of the last days, and the last retrain.
import { $, ask, counted, element, shownTime } from "./base.js";

const sum = (counts) => Object.values(counts).reduce((total, count) => total + count, 0);

function chart(caption, days, countsOf) {
  const most = Math.max(1, ...days.map((day) => sum(countsOf(day))));
  const columns = days.map((day) => {
    const counts = Object.entries(countsOf(day));
    const column = element("div", "day");
    column.title = [day.date, ...counts.map(([name, count]) => `${name}: ${count.toLocaleString()}`)].join("\n");
    for (const [name, count] of counts) {
      const part = column.appendChild(element("i", ""));
      part.dataset.verdict = name;
      part.style.height = `${(100 * count) / most}%`;
    }
    return column;
  });
  return element("figure", "", element("div", "days", ...columns), element("figcaption", "", ...caption));
}

export async function showHistory() {
  const { days, retrain } = await ask("v1/history");
  const totals = new Map();
  for (const [name, count] of days.flatMap((day) => Object.entries(day.verdicts))) {
    totals.set(name, (totals.get(name) ?? 0) + count);
  }
  const legend = [...totals].map(([name, count]) => {
    const entry = element("span", "", `${count.toLocaleString()} ${name}`);
    entry.dataset.verdict = name;
    return entry;
  });
  const taught = sum(days.map((day) => day.corrections));
  $("#charts").replaceChildren(
    chart([`${counted(sum([...totals.values()]), "message")} `, ...legend], days, (day) => day.verdicts),
    chart([counted(taught, "correction")], days, (day) => ({ corrections: day.corrections })),
  );
  $("#retrain").textContent = retrain
    ? `Last retrain ${shownTime(retrain.time)}: ${retrain.outcome}. ${retrain.reason}`
    : "No retrain has run yet.";
}
