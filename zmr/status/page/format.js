// Numbers and times, as text.

const numbers = new Intl.NumberFormat("en", { maximumSignificantDigits: 12 });
const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const byName = new Intl.Collator(undefined, { numeric: true }).compare;

// A counter may be text, such as "NaN".
export function number(amount) {
  if (typeof amount !== "number") return String(amount);
  if (Number.isSafeInteger(amount)) return amount.toLocaleString("en");
  const isExtreme = Math.abs(amount) < 1e-6 || Math.abs(amount) > 1e15;
  return isExtreme ? String(amount) : numbers.format(amount);
}

export function count(amount, word) {
  return `${number(amount)} ${word}${amount === 1 ? "" : "s"}`;
}

export function duration(seconds) {
  if (seconds < 10) return `${Number(seconds.toFixed(seconds < 1 ? 2 : 1))} s`;
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  if (seconds < 2 * 86400) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

export function secondsBetween(start, end) {
  return Math.max((Date.parse(end) - Date.parse(start)) / 1000, 0);
}

// `now` is the broker's time, since the browser's clock may be far from it.
export function ago(time, now) {
  return time ? `${duration(secondsBetween(time, now))} ago` : "";
}

export function dateAndTime(time) {
  return time ? dates.format(new Date(time)) : "unknown";
}

export function bytes(amount) {
  const power = Math.min(4, Math.floor(Math.log10(amount || 1) / 3));
  const units = ["B", "kB", "MB", "GB", "TB"];
  return `${Number((amount / 1000 ** power).toPrecision(3))} ${units[power]}`;
}
