// The small pieces that every section is made of.

import { h, redraw } from "./dom.js";
import { number } from "./format.js";

const asClass = (words) => words.replaceAll(" ", "-");

export function state(words) {
  return h(`span.state.${asClass(words)}`, words);
}

// If one part of the page can't be drawn, the rest still is.
export function guarded(what, draw) {
  try {
    return draw();
  } catch (error) {
    console.error(error);
    return h("p.notice.bad", `Can't show ${what}: ${error.message}`);
  }
}

// Each row has a `key` and its `cells`. On a phone, a row becomes a few lines with no headings,
// and a cell is then labelled by its heading, unless that is among the first `unlabelled`.
export function table(headings, rows, { unlabelled = 2 } = {}) {
  const cell = (content, place) => {
    const label = place < unlabelled ? "" : headings[place];
    return h("td", { "data-label": label }, content);
  };
  return h(
    "table",
    h("thead", h("tr", headings.map((heading) => h("th", { scope: "col" }, heading)))),
    h("tbody", rows.map(({ key, cells }) => h("tr", { key }, cells.map(cell)))),
  );
}

// Pairs of a name and a value. Those with no value are left out.
export function figures(pairs) {
  const known = pairs.filter(([, value]) => value);
  return h("dl", known.map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))));
}

export function legend(look, text) {
  return h("span.legend", { key: look }, h(`i.${asClass(look)}`), text);
}

// `counts` gives how many there are of each look.
export function bar(counts) {
  const entries = Object.entries(counts);
  const label = entries.map(([look, amount]) => `${number(amount)} ${look}`).join(", ");
  const stretch = ([look, amount]) => h(`i.${asClass(look)}`, { style: { flexGrow: amount } });
  return h("div.bar", { role: "img", "aria-label": label }, entries.map(stretch));
}

export function button(text, action, properties = {}) {
  const onclick = () => {
    action();
    redraw();
  };
  return h("button", { type: "button", onclick, ...properties }, text);
}
