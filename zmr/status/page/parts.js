// The cars of a job over shares: how many had answered by when, and where each one stands.

import { labelsOf, lastSeen } from "./cars.js";
import { h } from "./dom.js";
import { Finder } from "./finder.js";
import { ago, dateAndTime, duration, number, secondsBetween } from "./format.js";
import { state } from "./widgets.js";

export const partFinder = new Finder({
  headings: ["Car", "State", "Part as of", "Last seen", "Labels", "Why"],
  states: ["failed", "left out", "working", "awaited", "answered"],
});

export function partList(job, fleet) {
  const cars = new Map(fleet.workers.map((car) => [car.name, car]));
  const entries = job.parts.map((part) => {
    const car = cars.get(part.car);
    const asOf = { datetime: part.as_of, title: dateAndTime(part.as_of) };
    const progress = part.done !== null && `${Math.round(100 * part.done)}% of a new part`;
    return {
      name: part.car,
      state: part.state,
      labels: labelsOf(car),
      words: [part.why],
      age: part.as_of ? secondsBetween(part.as_of, fleet.time) : Infinity,
      cells: () => [
        h("b", part.car),
        state(part.state),
        part.as_of && h("time", asOf, ago(part.as_of, fleet.time)),
        car ? lastSeen(car) : "removed",
        labelsOf(car).map((label) => h("span.label", label)),
        part.why || progress,
      ],
    };
  });
  return h("div", { id: "parts" }, h("h3", "Its cars"), partFinder.draw(entries));
}

export function curve(job, now) {
  const asked = job.detached?.asked;
  if (!asked || !job.parts?.length) return null;
  const answers = job.parts.filter((part) => part.answered);
  const delays = answers.map((part) => secondsBetween(asked, part.answered)).sort((a, b) => a - b);
  // Once every car is in, more time would only squeeze the curve into a corner.
  const isComplete = answers.length === job.parts.length;
  const length = Math.max(isComplete ? 0 : secondsBetween(asked, now), ...delays, 1);
  const step = (delay, before) => {
    const height = (100 * (before + 1)) / job.parts.length;
    return `H${((100 * delay) / length).toFixed(2)}V${(100 - height).toFixed(2)}`;
  };
  const line = `M0 100${delays.map(step).join("")}H100`;
  const label = `${number(answers.length)} of ${number(job.parts.length)} in ${duration(length)}`;
  const picture = { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label };
  const since = asked === job.started ? "submitted" : "refreshed";
  return h(
    "div.curve",
    h("div.scale", h("small", number(job.parts.length)), h("small", "0")),
    h("svg", picture, h("path.area", { d: `${line}V100Z` }), h("path.line", { d: line })),
    h(
      "div.axis",
      h("small", `${since} ${ago(asked, now)}`),
      h("small", isComplete ? `${duration(length)} later` : "now"),
    ),
  );
}
