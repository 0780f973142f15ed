// Polls status.json and draws it. Everything from the fleet becomes a text node, never markup.

const STATES = ["finished", "running", "assigned", "unassigned"];
const STRAGGLER = 3.5; // times the usual length, as the broker has it
const CROWD = 16; // workers
const names = new Intl.Collator(undefined, { numeric: true });

function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children.flat(3).filter((child) => child || child === 0));
  return node;
}

const styled = (node, style) => (Object.assign(node.style, style), node);
const number = (n) => n.toLocaleString("en", { maximumFractionDigits: 2 });
const count = (n, word) => `${number(n)} ${word}${n === 1 ? "" : "s"}`;
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const state = (words) => el(`span.state.${words.replace(" ", "-")}`, words);
const key = (kind, text) => el("span.key", el(`i.${kind}`), text);
const away = (worker) => worker.state !== "idle" && worker.state !== "busy";

function time(seconds) {
  if (seconds === null) return "–";
  if (seconds < 100) return `${+seconds.toFixed(seconds < 1 ? 2 : 1)} s`;
  return seconds < 6000 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function bytes(n) {
  const power = Math.min(4, Math.floor(Math.log10(n || 1) / 3));
  return `${+(n / 1000 ** power).toPrecision(3)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function table(headings, rows) {
  const row = (tag, cells) => el("tr", cells.map((cell) => el(tag, cell)));
  return el("table", row("th", headings), rows.map((cells) => row("td", cells)));
}

function figures(pairs) {
  return el("dl", pairs.map(([name, value]) => el("div", el("dt", name), el("dd", value))));
}

function phase(title, tasks) {
  const total = sum(Object.values(tasks));
  const parts = STATES.map((name) => styled(el(`i.${name}`), { flexGrow: tasks[name] }));
  const keys = STATES.map((name) => key(name, `${number(tasks[name])} ${name}`));
  const heading = el("p", el("b", title), ` ${number(tasks.finished)} of ${number(total)}`);
  return el("div", heading, el("div.bar", parts), el("p", keys));
}

function look(span, usual) {
  if (span.fate === "failed" || span.fate === "lost") return "failed";
  if (span.why) return span.why;
  if (span.fate === "fetching") return "fetching";
  const kind = span.task.startsWith("reduce") ? "reduce" : "map";
  if (span.end - span.start > STRAGGLER * usual[kind] + 0.5) return "straggler";
  return span.fate === "stopped" ? "stopped" : kind;
}

function timeline(spans) {
  if (!spans?.length) return null;
  const finished = spans.filter((span) => span.fate === "finished");
  const median = (kind) => {
    const lengths = finished.filter((s) => s.task.startsWith(kind)).map((s) => s.end - s.start);
    return lengths.sort((a, b) => a - b)[lengths.length >> 1] ?? Infinity;
  };
  const usual = { map: median("map"), reduce: median("reduce") };
  const first = Math.min(...spans.map((span) => span.start));
  const length = Math.max(...spans.map((span) => span.end)) - first || 1;
  const percent = (seconds) => `${(100 * seconds) / length}%`;

  const workers = new Map(); // name to lanes, so that attempts that overlap don't hide each other
  for (const span of spans.sort((a, b) => a.start - b.start)) {
    const lanes = workers.get(span.worker) ?? workers.set(span.worker, []).get(span.worker);
    const slack = Math.min(0.3, (span.end - span.start) / 2) + 0.02;
    let lane = lanes.find((each) => each.end <= span.start + slack);
    if (!lane) lanes.push((lane = { node: el("div.lane") }));
    const place = { left: percent(span.start - first), width: percent(span.end - span.start) };
    const bar = styled(el(`i.${look(span, usual)}`), place);
    bar.title = `${span.task} ${span.why}: ${span.fate}, ${time(span.end - span.start)}`;
    lane.node.append(bar);
    lane.end = span.end;
  }
  const crowded = workers.size > CROWD;
  const odd = spans.filter((span) => !["map", "reduce", "stopped"].includes(look(span, usual)));
  const troubled = new Set(crowded ? odd.map((span) => span.worker) : []); // first, so no scrolling
  const rows = [...workers.keys()]
    .sort((a, b) => troubled.has(b) - troubled.has(a) || names.compare(a, b))
    .map((name) => [el("span", name), el("div", workers.get(name).map((lane) => lane.node))]);
  const axis = el("div.axis", [0, 0.5, 1].map((part) => el("small", time(first + part * length))));
  const kinds = ["map", "reduce", "straggler", "backup", "retry"].map((kind) => key(kind, kind));
  return [
    el("h3", "Attempts", crowded && el("small", ` on ${workers.size} workers, the troubled first`)),
    el("p", kinds, key("failed", "failed or lost"), key("stopped", "fetching or stopped")),
    el(crowded ? "div.timeline.crowded" : "div.timeline", el("span"), axis, rows),
  ];
}

function jobCard(job) {
  if (!job) return el("section", el("h2", "No jobs yet"), el("p.soft", "Start one with zmr.run."));
  const counters = Object.entries(job.counters).map(([name, n]) => [name, number(n)]);
  const absent = Object.fromEntries(job.missing.map((car) => [car, "away"]));
  const leftOut = Object.entries({ ...absent, ...job.left_out });
  const about = el("small", `${job.phase ? `in ${job.phase} · ` : ""}${job.id} · ${job.sender}`);
  return el(
    "section",
    el("h2", job.name, " ", state(job.state), " ", about),
    job.advice && el("p.advice", job.advice),
    job.error && el("pre", job.error, job.failed_on && `\non ${job.failed_on}`),
    el("div.phases", phase("Map", job.maps), phase("Reduce", job.reduces)),
    figures([
      ...(job.detached?.cars ? [["Cars", `${job.detached.answered} of ${job.detached.cars}`]] : []),
      ["Time", time(job.seconds)],
      ...(job.phase ? [[`Left in ${job.phase}`, time(job.seconds_left)]] : []),
      ["Records/s", number(job.records_per_second)],
      ["Read", bytes(job.bytes_read)],
      ["Shuffled", bytes(job.bytes_shuffled)],
      ["Returned", bytes(job.bytes_returned)],
      ["Retries", number(job.retries)],
      ["Backups", number(job.backups)],
    ]),
    timeline(job.timeline),
    counters.length > 0 && [el("h3", "Counters"), figures(counters)],
    job.skipped > 0 && [
      el("h3", count(job.skipped, "skipped record")),
      table(["Where", "Record", "Error"], job.skipped_records.map(Object.values)),
    ],
    leftOut.length > 0 && [el("h3", "Left out"), table(["Worker", "Why"], leftOut)],
  );
}

function jobList(jobs, chosen) {
  if (jobs.length < 2) return null;
  const rows = jobs.map((job) => [
    Object.assign(el("a", job.name, " ", el("small", job.id)), { href: `#${job.id}` }),
    state(job.state),
    time(job.seconds),
    `${number(job.maps.finished)} of ${number(sum(Object.values(job.maps)))}`,
    (job.error ?? job.advice).split("\n")[0].slice(0, 80),
  ]);
  const list = table(["Job", "State", "Time", "Maps", ""], rows);
  list.children[jobs.indexOf(chosen) + 1].classList.add("chosen");
  return el("section", el("h2", "Jobs"), list);
}

const heard = (worker) => (worker.heard === null ? "not yet" : `${time(worker.heard)} ago`);
const held = (worker) => worker.held.join("; ") || "nothing";
const link = (worker) => `${worker.route}, ${Math.ceil(1000 * worker.round_trip)} ms`;

function failedWorkers(workers) {
  const rows = workers
    .filter(away)
    .map((car) => [car.name, state(car.state), heard(car), car.mismatch ?? held(car)]);
  if (!rows.length) return null;
  const list = table(["Worker", "State", "Heard", "It held"], rows);
  return el("section.alarm", el("h2", "Failed workers"), list);
}

function equipment(car) {
  const sandbox = car.sandbox === "none" ? "no sandbox" : car.sandbox;
  const shares = car.shares.length ? ` · shares ${car.shares.join(", ")}` : "";
  return `${count(car.slots, "slot")} · Python ${car.python} · ${sandbox}${shares}`;
}

function workerCard(car) {
  const active = car.tasks.filter((task) => task.doing !== "waiting");
  const lines = active.map(({ doing, task, done, backup }) => {
    const part = done ? `, ${Math.round(100 * done)}%` : "";
    return `${doing} ${task}${backup ? " (backup)" : ""}${part}`;
  });
  if (car.sending) lines.push(`sending to ${count(car.sending, "peer")}`);
  while (lines.length < Math.min(car.slots, 4)) lines.push("free slot");
  return el(
    "div.car",
    el("p", el("b", car.name), state(car.state)),
    lines.map((line) => el(line === "free slot" ? "p.soft" : "p", line)),
    el("p.soft", `heard ${heard(car)} · ${link(car)}`),
  );
}

function workerList(here) {
  const groups = [...new Set(here.map(equipment))].map((kind) => {
    const cars = here.filter((car) => equipment(car) === kind);
    return [el("h3.soft", kind), el("div.cars", cars.map(workerCard))];
  });
  const none = el("p.soft", "None. Start one with zmr-worker.");
  return el("section", el("h2", "Workers"), here.length ? groups : none);
}

function show(id, node) {
  const box = document.getElementById(id);
  if (node && box.firstChild?.isEqualNode(node)) return; // so that selected text stays selected
  const scrolled = box.querySelector(".crowded")?.scrollTop ?? 0;
  box.replaceChildren(...(node ? [node] : []));
  box.querySelector(".crowded")?.scrollTo(0, scrolled);
}

function draw({ workers, standbys, jobs }) {
  workers.sort((a, b) => names.compare(a.name, b.name));
  const here = workers.filter((worker) => !away(worker));
  const slots = sum(here.map((car) => car.slots));
  const busy = sum(here.map((car) => Math.min(car.slots, car.tasks.length)));
  const running = jobs.filter((job) => job.state === "running").length;
  const summary = [count(here.length, "worker"), `${busy} of ${count(slots, "slot")} busy`];
  summary.push(`${count(running, "job")} running`);
  if (standbys.some((standby) => standby.ready)) summary.push("standby ready");
  document.getElementById("summary").textContent = summary.join(" · ");
  const chosen = jobs.find((job) => job.timeline) ?? jobs[0];
  show("failed", failedWorkers(workers));
  show("job", jobCard(chosen));
  show("jobs", jobList(jobs, chosen));
  show("workers", workerList(here));
}

async function refresh() {
  const trouble = document.getElementById("trouble");
  try {
    const job = encodeURIComponent(location.hash.slice(1) || "latest");
    const response = await fetch(`status.json?job=${job}`, { signal: AbortSignal.timeout(8000) });
    if (!response.ok) throw new Error(await response.text());
    draw(await response.json());
    trouble.hidden = true;
  } catch (error) {
    trouble.textContent = `This is out of date, and will keep trying: ${error.message}`;
    trouble.hidden = false;
  }
  document.body.classList.toggle("stale", !trouble.hidden);
}

addEventListener("hashchange", () => refresh().then(() => scrollTo(0, 0)));
for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((wake) => setTimeout(wake, 1000));
}
