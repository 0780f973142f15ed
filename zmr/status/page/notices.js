// What an operator should look at, above all else. A car that is merely off is never here.

import { carFinder, condition } from "./cars.js";
import { h, redraw } from "./dom.js";
import { ago, count, duration } from "./format.js";
import { button } from "./widgets.js";

export function notices(fleet) {
  const serving = fleet.standbys.find((standby) => standby.serving);
  const absent = fleet.standbys.filter((standby) => !standby.ready);
  const notice = (key, ...text) => h("p.notice", { key }, text);
  return h(
    "div",
    { key: "notices", id: "notices" },
    serving &&
      notice(
        "serving",
        `The first broker doesn't answer, so ${serving.name} is serving. `,
        "Detached jobs aren't listed until it is back.",
      ),
    !serving &&
      fleet.keeper_is_away &&
      notice("keeper", "The keeper doesn't answer, so detached jobs may be missing or out of date."),
    absent.map((standby) => notice(`standby ${standby.name}`, aboutStandby(standby, fleet.time))),
    failedCars(fleet.workers.filter((car) => condition(car) === "failed")),
    ["too old", "too new"].map((state) => mismatchedCars(fleet.workers, state)),
  );
}

function aboutStandby(standby, now) {
  if (standby.mismatch) return `The standby ${standby.name} can't serve: ${standby.mismatch}.`;
  const seen = standby.last_seen ? ` It was last seen ${ago(standby.last_seen, now)}.` : "";
  return `The standby ${standby.name} doesn't answer.${seen}`;
}

function failedCars(cars) {
  if (!cars.length) return null;
  const latest = cars.reduce((a, b) => (a.heard <= b.heard ? a : b));
  const story = `${duration(latest.heard)} ago, holding ${latest.held.join("; ")}. `;
  const text =
    cars.length === 1
      ? `${latest.name} failed ${story}`
      : `${count(cars.length, "car")} have failed. The latest was ${latest.name}, ${story}`;
  return h("p.notice.bad", { key: "failed" }, text, button("Show", () => showCars("failed")));
}

function mismatchedCars(cars, state) {
  const amount = cars.filter((car) => car.state === state).length;
  if (!amount) return null;
  const text = `The zmr on ${count(amount, "car")} is ${state} for the broker's. `;
  return h("p.notice", { key: state }, text, button("Show", () => showCars(state)));
}

export function showCars(state) {
  carFinder.choose({ state });
  if (location.hash) history.pushState(null, "", "#");
  redraw();
  document.querySelector("#cars h2").focus();
  document.querySelector("#cars").scrollIntoView();
}
