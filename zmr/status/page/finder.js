// A long list of cars, with a search, and filters by state and by label.

import { h, redraw } from "./dom.js";
import { byName, count, number } from "./format.js";
import { button, table } from "./widgets.js";

const FIRST_ROWS = 25;
const MORE_ROWS = 100;

// It remembers what has been asked for. Each of its entries has a `name`, a `state`, `labels` as
// "key=value", other `words` by which it can be found, and a function that gives its `cells`.
// Within a state, entries that have an `age` are listed the oldest first.
export class Finder {
  // `states` are in the order in which their cars should be listed.
  constructor({ headings, states }) {
    this.headings = headings;
    this.states = states;
    this.choose({});
  }

  choose({ search = "", state = "", label = "" }) {
    this.asked = { search, state, label };
    this.limit = FIRST_ROWS;
  }

  draw(entries) {
    const { search, state, label } = this.asked;
    const terms = search.toLowerCase().split(/\s+/).filter(Boolean);
    const fits = (entry) => {
      if (label && !entry.labels.includes(label)) return false;
      if (!terms.length) return true;
      const text = [entry.name, entry.state, entry.labels, entry.words].join(" ").toLowerCase();
      return terms.every((term) => text.includes(term));
    };
    const fitting = entries.filter(fits);
    const found = fitting.filter((entry) => !state || entry.state === state);
    // The car whose whole name is typed comes before those that only contain it.
    const rank = (entry) => (entry.name === search.trim() ? -1 : this.states.indexOf(entry.state));
    found.sort((a, b) => rank(a) - rank(b) || b.age - a.age || byName(a.name, b.name));
    const shown = found.slice(0, this.limit);
    const rows = shown.map((entry) => ({ key: entry.name, cells: entry.cells() }));
    return [
      h("div.filters", this.searchBox(), this.labelChoice(entries), this.stateChoice(fitting)),
      rows.length > 0 && table(this.headings, rows),
      this.footer(shown, found),
    ];
  }

  narrow(change) {
    this.choose({ ...this.asked, ...change });
    redraw();
  }

  searchBox() {
    return h("input", {
      type: "search",
      placeholder: "Find a car",
      "aria-label": "Find a car",
      value: this.asked.search,
      oninput: (event) => this.narrow({ search: event.target.value }),
    });
  }

  labelChoice(entries) {
    const labels = new Set(entries.flatMap((entry) => entry.labels));
    if (this.asked.label) labels.add(this.asked.label);
    if (!labels.size) return null;
    const option = (label) => h("option", { key: label, value: label }, label || "Any label");
    const onchange = (event) => this.narrow({ label: event.target.value });
    const properties = { "aria-label": "Label", value: this.asked.label, onchange };
    return h("select", properties, ["", ...[...labels].sort(byName)].map(option));
  }

  stateChoice(entries) {
    const choice = (state) => {
      const amount = entries.filter((entry) => !state || entry.state === state).length;
      const isChosen = state === this.asked.state;
      if (!amount && state && !isChosen) return null;
      const text = `${number(amount)} ${state || "in all"}`;
      return button(text, () => this.narrow({ state }), { key: state, "aria-pressed": isChosen });
    };
    return h("div.choices", { role: "group", "aria-label": "State" }, ["", ...this.states].map(choice));
  }

  footer(shown, found) {
    if (!found.length) {
      return h("p.more", "No car fits. ", button("Show all cars", () => this.choose({})));
    }
    if (shown.length === found.length) return null;
    const more = button("Show more", () => (this.limit += MORE_ROWS));
    return h("p.more", `The first ${number(shown.length)} of ${count(found.length, "car")}. `, more);
  }
}
