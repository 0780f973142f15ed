// All about one job.

import { h } from "./dom.js";
import { ago, bytes, count, dateAndTime, duration, number } from "./format.js";
import { carCounts, hasEnded, kind, outlook, taskCounts, total } from "./job_list.js";
import { curve, partList } from "./parts.js";
import { timeline } from "./timeline.js";
import { bar, figures, guarded, legend, state, table } from "./widgets.js";

// The live view has the fleet's own list of cars below, so there the job's are left to a link.
export function jobCard(job, fleet, { isLiveView }) {
  const about = [kind(job), job.phase && `in ${job.phase}`, job.id, job.sender];
  const title = isLiveView ? h("a", { href: `#${job.id}` }, job.name || job.id) : job.name;
  const advice = outlook(job, fleet.time);
  const everyCar = h("p.more", h("a", { href: `#${job.id}` }, "Each car's part, and who is missing"));
  const part = (key, draw) => h("div", { key }, guarded(`its ${key}`, draw));
  return h(
    "section",
    { key: `job ${job.id}`, id: "job" },
    h("h2", { tabindex: -1 }, title, " ", state(job.state)),
    h("p.soft", about.filter(Boolean).join(" · ")),
    advice && h("p.advice", advice),
    part("error", () => failure(job)),
    part("progress", () => progress(job)),
    part("curve", () => curve(job, fleet.time)),
    part("figures", () => jobFigures(job, fleet.time)),
    part("answer", () => earlierAnswer(job, fleet.time)),
    part("counters", () => counters(job)),
    part("cars", () => job.parts?.length > 0 && (isLiveView ? everyCar : partList(job, fleet))),
    part("timeline", () => timeline(job)),
    part("skipped records", () => skipped(job, fleet)),
    part("workers", () => leftOut(job)),
  );
}

function failure(job) {
  if (!job.error) return null;
  const worker = job.failed_on && `\non ${job.failed_on}`;
  return h("pre.bad", job.error, worker, job.traceback && `\n\n${job.traceback}`);
}

function progress(job) {
  const cars = job.cars && phase("Cars answered", job.cars.answered, carCounts(job.cars));
  // Until every car has come, nobody knows how many maps there are, so a bar would mislead.
  const hasEveryMap = !job.cars || job.cars.answered === job.cars.chosen;
  const maps = phase("Map", job.maps.finished, taskCounts(job.maps));
  const reduces = phase("Reduce", job.reduces.finished, taskCounts(job.reduces));
  const showsTasks = job.detached && job.cars ? job.phase : hasEveryMap || job.phase === "reduce";
  return h("div.phases", cars, showsTasks && [maps, reduces]);
}

function phase(title, done, counts) {
  const legends = Object.entries(counts).map(([look, n]) => legend(look, `${number(n)} ${look}`));
  const heading = h("p", h("b", title), ` ${number(done)} of ${number(total(counts))}`);
  return h("div", { key: title }, heading, bar(counts), h("p", legends));
}

function jobFigures(job, now) {
  return figures([
    ["Started", dateAndTime(job.started)],
    [hasEnded(job) ? "Took" : "Running for", duration(job.seconds)],
    [`Left in ${job.phase}`, job.seconds_left !== null && duration(job.seconds_left)],
    ["Oldest part", ago(job.cars?.oldest_part, now)],
    ["Newer part due", job.cars?.overdue > 0 && count(job.cars.overdue, "car")],
    ["Maps done", job.cars && number(job.maps.finished)],
    ["Records/s", !job.cars && number(job.records_per_second)],
    ["Read", bytes(job.bytes_read)],
    ["Shuffled", bytes(job.bytes_shuffled)],
    ["Returned", bytes(job.bytes_returned)],
    ["Retries", number(job.retries)],
    ["Backups", number(job.backups)],
  ]);
}

function earlierAnswer({ detached }, now) {
  if (!detached || detached.is_up_to_date) return null;
  const text = detached.worked_out
    ? `are of the answer ${ago(detached.worked_out, now)}. Parts have changed since.`
    : "come with its first answer, which is worked out when it is asked for.";
  return h("p.soft", `Its maps, bytes, counters and skipped records ${text}`);
}

function counters(job) {
  const pairs = Object.entries(job.counters).map(([name, amount]) => [name, number(amount)]);
  return pairs.length > 0 && [h("h3", "Counters"), figures(pairs)];
}

function skipped(job, fleet) {
  if (!job.skipped) return null;
  const title = h("h3", count(job.skipped, "skipped record"));
  if (fleet.is_redacted) {
    return h("div.skipped", title, h("p.more", "They are shown only at the link that `zmr dashboard` gives."));
  }
  const records = job.skipped_records;
  const rows = records.map(({ where, record, error }, key) => ({ key, cells: [where, record, error] }));
  const unlisted = job.skipped - records.length;
  return h(
    "div.skipped",
    title,
    table(["Where", "Record", "Error"], rows, { unlabelled: 1 }),
    unlisted > 0 &&
      h("p.more", `${number(unlisted)} more aren't shown here. The result's .skipped has them all.`),
  );
}

// Those that are among the job's cars have their reasons in that list.
function leftOut(job) {
  const listed = new Set(job.parts?.filter((part) => part.why).map((part) => part.car));
  const absent = Object.fromEntries(job.cars ? [] : job.missing.map((car) => [car, "away"]));
  const reasons = Object.entries({ ...absent, ...job.left_out });
  const rows = reasons.filter(([car]) => !listed.has(car)).map((cells) => ({ key: cells[0], cells }));
  if (!rows.length || (job.cars && !job.parts?.length)) return null;
  return [h("h3", "Left out"), table(["Worker", "Why"], rows)];
}
