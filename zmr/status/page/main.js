// Poll status.json, and show either the live view or the job that the address names.

import { carSection, isOn } from "./cars.js";
import { h, update } from "./dom.js";
import { count, duration, number } from "./format.js";
import { jobCard } from "./job.js";
import { isKept, jobSection } from "./job_list.js";
import { notices, showCars } from "./notices.js";
import { partFinder } from "./parts.js";
import { button, guarded } from "./widgets.js";

const PAUSE = 1000; // milliseconds between polls, at the least
const OVERDUE = 3000; // after which the page says that no answer has come
const STALE = 5000; // after which it says how old its figures are
const PATIENCE = 30_000;
const FIRST_JOB = "\n"; // The broker takes this for whichever job it lists first.

let fleet = null; // the last status that came...
let receivedAt = 0; // ...and when
let servedBy = "zmr";
let trouble = ""; // why the latest poll failed
let polls = 0;

// Unlike decodeURIComponent, this leaves a lone % as it is.
function chosenJob() {
  const escaped = location.hash.slice(1).replace(/[+&]/g, encodeURIComponent);
  return new URLSearchParams(`job=${escaped}`).get("job");
}

function header() {
  return h(
    "header",
    h("h1", h("a", { href: "#" }, "zmr")),
    h("p", { id: "summary" }, fleet ? guarded("the summary", summary) : "Connecting…"),
    h("nav", h("a", { href: "status.json" }, "JSON"), h("a", { href: "metrics" }, "Metrics")),
  );
}

function summary() {
  if (!fleet.workers.length) return "No cars yet";
  const on = fleet.workers.filter(isOn);
  const slots = on.reduce((sum, car) => sum + car.slots, 0);
  const busy = on.reduce((sum, car) => sum + Math.min(car.slots, car.tasks.length), 0);
  const running = fleet.jobs.filter((job) => job.state === "running" && !job.detached).length;
  const detached = fleet.jobs.filter(isKept).length;
  const facts = [
    slots > 0 && `${number(busy)} of ${count(slots, "slot")} busy`,
    running > 0 && `${count(running, "job")} running`,
    detached > 0 && count(detached, "detached job"),
    fleet.standbys.some((standby) => standby.ready && !standby.serving) && "standby ready",
  ];
  const cars = `${number(on.length)} of ${count(fleet.workers.length, "car")} on`;
  return [
    button(cars, () => showCars(""), { class: "link" }),
    facts.filter(Boolean).map((fact) => ` · ${fact}`),
  ];
}

const isOutOfDate = () => trouble || (fleet && performance.now() - receivedAt > STALE);

function outOfDate() {
  if (!isOutOfDate()) return null;
  const seconds = Math.round((performance.now() - receivedAt) / 1000);
  const age = fleet && `These figures are ${duration(seconds)} old.`;
  if (!trouble) return h("p.notice", { key: "trouble", id: "trouble" }, age);
  const text = [h("b", { role: "alert" }, trouble), " ", age, " This page keeps trying."];
  return h("p.notice.bad", { key: "trouble", id: "trouble" }, text);
}

function liveView() {
  const [first] = fleet.jobs;
  const jobs = [
    guarded("the jobs", () => jobSection(fleet)),
    first && guarded("the first job", () => jobCard(first, fleet, { isLiveView: true })),
  ];
  const cars = guarded("the cars", () => carSection(fleet));
  return fleet.workers.length ? [jobs, cars] : [cars, jobs];
}

function jobView(name) {
  const job = fleet.jobs.find((each) => each.id === name || each.name === name);
  const why = fleet.keeper_is_away
    ? "It may be a detached job, and those are listed only while the keeper answers."
    : "The broker remembers detached jobs, those that run, and the last 50 that have ended.";
  const gone = h("section", { id: "job" }, h("h2", { tabindex: -1 }, `There is no job ${name}`), why);
  return [
    h("p.back", h("a", { href: "#" }, "← Live view")),
    job ? guarded("this job", () => jobCard(job, fleet, { isLiveView: false })) : gone,
  ];
}

function draw() {
  const name = chosenJob();
  const view = fleet && [
    guarded("the notices", () => notices(fleet)),
    name ? jobView(name) : liveView(),
  ];
  const main = h(trouble ? "main.stale" : "main", { key: "main" }, view);
  update(document.body, [header(), outOfDate(), main]);
}

async function poll() {
  const mine = ++polls;
  const silence = `${servedBy} at ${location.host} doesn't answer.`;
  const complain = (why) => {
    if (mine === polls) trouble = why;
  };
  const overdue = setTimeout(() => complain(trouble || silence), OVERDUE);
  try {
    const query = new URLSearchParams({ job: chosenJob() || FIRST_JOB });
    const response = await fetch(`status.json?${query}`, { signal: AbortSignal.timeout(PATIENCE) });
    servedBy = response.headers.get("Served-By") ?? servedBy;
    const body = await response.text();
    if (mine !== polls) return; // Another job has been chosen meanwhile.
    if (response.ok) {
      fleet = JSON.parse(body);
      receivedAt = performance.now();
    }
    complain(response.ok ? "" : body.charAt(0).toUpperCase() + body.slice(1).replace(/\.?$/, "."));
  } catch {
    complain(silence);
  } finally {
    clearTimeout(overdue);
  }
  draw();
}

addEventListener("redraw", draw);
addEventListener("hashchange", () => {
  partFinder.choose({});
  draw();
  scrollTo(0, 0);
  document.querySelector(chosenJob() ? "#job h2" : "h1 a")?.focus({ preventScroll: true });
  poll();
});
// The figures grow older while a poll hangs, and between polls.
setInterval(() => isOutOfDate() && !document.hidden && draw(), PAUSE);

draw();
let lastTook = 0;
for (;;) {
  const began = performance.now();
  if (!document.hidden) await poll();
  const took = performance.now() - began;
  // Over a slow link, as through `zmr dashboard`, the page must leave room for the fleet's work.
  // A single slow poll is more likely a stall.
  const pause = trouble ? PAUSE : Math.max(PAUSE, 4 * Math.min(took, lastTook));
  lastTook = took;
  await new Promise((wake) => setTimeout(wake, Math.min(pause, PATIENCE)));
}
