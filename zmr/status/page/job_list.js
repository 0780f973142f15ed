// The jobs, a row each: those that run, those that are detached, and then the past.

import { h } from "./dom.js";
import { ago, count, duration, number, secondsBetween } from "./format.js";
import { bar, button, state, table } from "./widgets.js";

const FIRST_ROWS = 5;
let showsAll = false;

export function jobSection(fleet) {
  const shown = showsAll ? fleet.jobs : fleet.jobs.slice(0, FIRST_ROWS);
  const rows = shown.map((job) => ({ key: job.id, cells: cells(job, fleet.time) }));
  const toggle = showsAll ? "Show fewer" : `Show all ${count(fleet.jobs.length, "job")}`;
  const troubled = fleet.jobs.slice(shown.length).filter((job) => isKept(job) && job.error);
  return h(
    "section",
    { key: "jobs", id: "jobs" },
    h("h2", "Jobs"),
    rows.length
      ? table(["Job", "State", "Progress", "Started", "Note"], rows, { unlabelled: 5 })
      : h("p.soft", "No jobs yet. Start one with zmr.run or zmr.submit."),
    fleet.jobs.length > FIRST_ROWS &&
      h(
        "p.more",
        button(toggle, () => (showsAll = !showsAll), { "aria-expanded": showsAll }),
        troubled.length > 0 && h("span.error", ` An error in ${count(troubled.length, "detached job")}.`),
      ),
  );
}

export const isKept = (job) => job.detached !== null && job.state !== "cancelled";
export const total = (counts) => Object.values(counts).reduce((a, b) => a + b, 0);

// A detached job that has failed goes on, since its cars may yet answer.
export const hasEnded = (job) => job.state !== "running" && !(job.detached && job.state === "failed");

export function carCounts({ chosen, answered, working, failed, left_out: leftOut }) {
  const awaited = chosen - answered - working - failed - leftOut;
  return { answered, working, failed, ...(leftOut && { "left out": leftOut }), awaited };
}

export function taskCounts({ finished, running, assigned, unassigned }) {
  return { finished, running, assigned, unassigned };
}

export function kind(job) {
  if (!job.detached) return "";
  return job.detached.every ? `every ${duration(job.detached.every)}` : "detached";
}

export function outlook(job, now) {
  const overdue = isKept(job) && job.cars?.overdue;
  if (overdue && !job.advice) return `A newer part is due from ${count(overdue, "car")}.`;
  if (!job.gives_up) return job.advice;
  const who = job.detached ? "result()" : "It";
  return `${job.advice} ${who} gives up in ${duration(secondsBetween(now, job.gives_up))}.`;
}

function cells(job, now) {
  const error = job.error && h("span.error", job.error.split("\n")[0].slice(0, 160));
  const took = hasEnded(job) && `Took ${duration(job.seconds)}.`;
  return [
    [h("a", { href: `#${job.id}` }, job.name || job.id), h("small", kind(job) || job.id)],
    state(job.state),
    progress(job),
    ago(job.started, now),
    error || outlook(job, now) || took,
  ];
}

function progress(job) {
  if (job.cars) {
    const text = `${number(job.cars.answered)} of ${count(job.cars.chosen, "car")}`;
    return h("div.progress", bar(carCounts(job.cars)), text);
  }
  const [counts, word] = job.phase === "reduce" ? [job.reduces, "reduce"] : [job.maps, "map"];
  const text = `${number(counts.finished)} of ${count(total(counts), word)}`;
  return h("div.progress", bar(taskCounts(counts)), text);
}
