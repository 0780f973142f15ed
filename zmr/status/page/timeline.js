// A job's attempts: where and when each ran, as a picture and as a list.

import { h, redraw } from "./dom.js";
import { byName, count, duration } from "./format.js";
import { button, legend, table } from "./widgets.js";

const STRAGGLER = 3.5; // times the usual length, as the broker has it
const CROWD = 16; // workers
const ORDINARY = ["map", "reduce", "stopped"];
const LEGENDS = {
  map: "map or part",
  reduce: "reduce",
  straggler: "straggler",
  backup: "backup",
  retry: "retry",
  failed: "failed or lost",
  stopped: "fetching or stopped",
};

let pointedAt = null; // the job and the attempt that was last touched
let listedJob = null; // the one whose attempts are listed

const kindOf = (span) => (span.task.startsWith("reduce") ? "reduce" : "map");
const lengthOf = (span) => span.end - span.start;
const fateOf = (span) => (span.why ? `${span.fate} (${span.why})` : span.fate);

export function timeline(job) {
  if (!job.timeline?.length) return null;
  const spans = [...job.timeline].sort((a, b) => a.start - b.start);
  const usual = { map: usualLength(spans, "map"), reduce: usualLength(spans, "reduce") };
  for (const span of spans) span.look = lookOf(span, usual);
  const looks = Object.keys(LEGENDS).filter((look) => spans.some((span) => span.look === look));
  const isListed = listedJob === job.id;
  const toggle = () => (listedJob = isListed ? null : job.id);
  return [
    h("h3", "Attempts"),
    job.resumed_after &&
      h(
        "p.soft",
        `This broker took the job over ${duration(job.resumed_after)} after its start. `,
        "Attempts that had ended by then aren't shown.",
      ),
    h("p", looks.map((look) => legend(look, LEGENDS[look]))),
    picture(job, spans),
    h(
      "p.more",
      button(isListed ? "Hide the list" : `List ${count(spans.length, "attempt")}`, toggle, {
        "aria-expanded": isListed,
      }),
      h("span.caption", { role: "status" }, pointedAt?.job === job.id && ` ${caption(pointedAt.span)}`),
    ),
    isListed && list(spans),
  ];
}

function usualLength(spans, kind) {
  const finished = spans.filter((span) => span.fate === "finished" && kindOf(span) === kind);
  const lengths = finished.map(lengthOf).sort((a, b) => a - b);
  return lengths[Math.floor(lengths.length / 2)] ?? Infinity;
}

function lookOf(span, usual) {
  if (span.fate === "failed" || span.fate === "lost") return "failed";
  if (span.why) return span.why;
  if (span.fate === "fetching") return "stopped";
  const isLong = lengthOf(span) > STRAGGLER * usual[kindOf(span)] + 0.5;
  if (isLong && !span.task.startsWith("part")) return "straggler";
  return span.fate === "stopped" ? "stopped" : kindOf(span);
}

function caption(span) {
  return `${span.task} on ${span.worker}: ${fateOf(span)}, ${duration(lengthOf(span))}`;
}

// For each worker, rows of attempts that don't overlap, and so don't hide each other.
function lanesByWorker(spans) {
  const workers = new Map();
  for (const span of spans) {
    if (!workers.has(span.worker)) workers.set(span.worker, []);
    const lanes = workers.get(span.worker);
    // The broker hears of an end a little late, so one attempt may seem to run into the next.
    const slack = Math.min(0.3, lengthOf(span) / 2) + 0.02;
    const lane = lanes.find((each) => each.at(-1).end <= span.start + slack);
    if (lane) lane.push(span);
    else lanes.push([span]);
  }
  return workers;
}

function picture(job, spans) {
  const first = spans[0].start;
  const length = Math.max(...spans.map((span) => span.end)) - first || 1;
  const percent = (seconds) => `${(100 * seconds) / length}%`;
  const mark = (span) => {
    const onclick = () => {
      pointedAt = { job: job.id, span };
      redraw();
    };
    const style = { left: percent(span.start - first), width: percent(lengthOf(span)) };
    return h(`i.${span.look}`, { key: span.task, style, title: caption(span), onclick });
  };

  const workers = lanesByWorker(spans);
  const isCrowded = workers.size > CROWD;
  const odd = spans.filter((span) => isCrowded && !ORDINARY.includes(span.look));
  const troubled = new Set(odd.map((span) => span.worker)); // These go first, in a long list.
  const names = [...workers.keys()];
  names.sort((a, b) => troubled.has(b) - troubled.has(a) || byName(a, b));
  const rows = names.map((name) => [
    h("span", { key: name }, name),
    h("div", { key: name }, workers.get(name).map((lane) => h("div.lane", lane.map(mark)))),
  ]);
  const ticks = [0, 0.5, 1].map((share) => h("small", duration(first + share * length)));
  const spec = isCrowded ? "div.timeline.crowded" : "div.timeline";
  return h(spec, h("span"), h("div.axis", ticks), rows);
}

function list(spans) {
  const rows = spans.map((span) => ({
    key: `${span.task} on ${span.worker}`,
    cells: [span.task, span.worker, duration(span.start), duration(lengthOf(span)), fateOf(span)],
  }));
  return h("div.attempts", table(["Task", "Worker", "Began at", "Ran for", "Fate"], rows));
}
