// The fleet's cars, on or off.

import { h } from "./dom.js";
import { Finder } from "./finder.js";
import { count, dateAndTime, duration } from "./format.js";
import { state } from "./widgets.js";

const LINKED = 2; // of the jobs that a car owes. More than this are folded away.

export const carFinder = new Finder({
  headings: ["Car", "State", "Last seen", "Labels", "Shares", "Version", "Route", "Owes", "Tasks"],
  states: ["failed", "too old", "too new", "on", "late", "off", "left"],
});

export const isOn = (car) => car.state === "idle" || car.state === "busy";
export const condition = (car) => car.absence ?? car.state;
export const labelsOf = (car) => Object.entries(car?.labels ?? {}).map((pair) => pair.join("="));

export function lastSeen(car) {
  if (isOn(car)) return "now";
  if (car.heard === null) return "unknown";
  const when = { datetime: car.last_seen, title: dateAndTime(car.last_seen) };
  return h("time", when, `${duration(car.heard)} ago`);
}

export function carSection(fleet) {
  const jobNames = new Map(fleet.jobs.map((job) => [job.id, job.name]));
  const entries = fleet.workers.map((car) => ({
    name: car.name,
    state: isOn(car) ? "on" : condition(car),
    labels: labelsOf(car),
    words: [
      [car.state, car.shares, car.version, software(car), car.route, car.held],
      car.behind_nat ? "behind NAT" : "",
      car.owes.map((id) => jobNames.get(id)),
    ],
    cells: () => [
      h("b", car.name),
      state(condition(car)),
      lastSeen(car),
      labelsOf(car).map((label) => h("span.label", label)),
      car.shares.join(", "),
      [car.version, h("small", software(car).join(", "))],
      route(car),
      owed(car, jobNames),
      tasks(car),
    ],
  }));
  const body = entries.length ? carFinder.draw(entries) : firstCar();
  return h("section", { key: "cars", id: "cars" }, h("h2", { tabindex: -1 }, "Cars"), body);
}

// The page never shows a token, since any user of this machine may open it.
function firstCar() {
  return [
    h("p", "No car has joined yet. On the broker's machine, print a token:"),
    h("pre", "zmr token worker"),
    h("p", "Then start the car with it, naming the folder of logs that jobs may read:"),
    h("pre", "zmr-worker --join TOKEN --share trips=DIR"),
    h("p.soft", "If the car isn't on the broker's LAN, add --broker HOST."),
  ];
}

function software(car) {
  return [car.python && `Python ${car.python}`, car.sandbox === "none" && "no sandbox"].filter(Boolean);
}

function route(car) {
  const roundTrip = car.round_trip !== null && `${Math.ceil(1000 * car.round_trip)} ms`;
  const details = [car.behind_nat && "behind NAT", roundTrip].filter(Boolean);
  return car.route && [car.route, h("small", details.join(", "))];
}

function owed(car, jobNames) {
  const links = car.owes.map((id) => h("a.owed", { key: id, href: `#${id}` }, jobNames.get(id)));
  if (links.length <= LINKED) return links;
  return h("details", h("summary", count(links.length, "job")), links);
}

function tasks(car) {
  if (car.mismatch) return car.mismatch;
  if (car.held.length) return `held ${car.held.join("; ")}`;
  if (!isOn(car)) return null;
  const active = car.tasks.filter((task) => task.doing !== "waiting");
  const lines = active.map(({ doing, task, done, backup }) => {
    const progress = done ? `, ${Math.round(100 * done)}%` : "";
    return `${doing} ${task}${backup ? " (backup)" : ""}${progress}`;
  });
  if (car.sending) lines.push(`sending to ${count(car.sending, "peer")}`);
  if (!lines.length) return h("span.soft", `${count(car.slots, "slot")} free`);
  return lines.map((line) => h("div", line));
}
