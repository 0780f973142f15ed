// Describe elements with `h`, and bring the document in line with `update`. Elements stay from one
// update to the next, and so do the focus, a selection, and a click that is under way. Text only
// ever becomes a text node, so nothing from the fleet can be markup.

const SVG_TAGS = ["svg", "path"];
const drawnFrom = new WeakMap(); // each element's last description

// As in h("a.chosen", { href }, "text"). An element whose place among its siblings may change
// needs a `key` among its properties. Children that are null, false or empty are left out.
export function h(spec, ...rest) {
  const [tag, ...classes] = spec.split(".");
  const hasProperties = rest[0]?.constructor === Object;
  const { key, ...properties } = hasProperties ? rest.shift() : {};
  if (classes.length) properties.class = classes.join(" ");
  return new Description(tag, key, properties, rest);
}

class Description {
  constructor(tag, key, properties, children) {
    this.tag = tag;
    this.key = key;
    this.properties = properties;
    this.children = children;
  }
}

export function update(parent, children) {
  const focused = document.activeElement;
  const restoreSelection = rememberSelection();
  updateChildren(parent, children);
  if (focused?.isConnected && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
  restoreSelection();
}

// A browser drops one end of a selection when the text there changes, or its row moves.
function rememberSelection() {
  const selection = getSelection();
  if (selection.isCollapsed) return () => {};
  const ends = () => [
    [selection.anchorNode, selection.anchorOffset],
    [selection.focusNode, selection.focusOffset],
  ];
  const size = (node) => node.length ?? node.childNodes.length;
  const before = ends().map(([node, offset]) => ({ node, offset, isLast: offset === size(node) }));
  return () => {
    if (!before.every(({ node }) => node.isConnected)) return;
    const wanted = before.flatMap(({ node, offset, isLast }) => [
      node,
      isLast ? size(node) : Math.min(offset, size(node)),
    ]);
    const present = ends().flat();
    if (wanted.some((part, place) => part !== present[place])) {
      selection.setBaseAndExtent(...wanted);
    }
  };
}

// What a node must have in common with a description, to be used again for it.
function likeness(description) {
  if (!(description instanceof Description)) return "text";
  const firstClass = description.properties.class?.split(" ")[0];
  return `${description.tag} ${description.key ?? firstClass}`;
}

function updateChildren(parent, children) {
  const spare = new Map();
  for (const node of parent.childNodes) {
    const kind = likeness(drawnFrom.get(node));
    if (!spare.has(kind)) spare.set(kind, []);
    spare.get(kind).push(node);
  }
  const wanted = children.flat(Infinity).filter((child) => child || child === 0);
  const nodes = wanted.map((child) => spare.get(likeness(child))?.shift() ?? create(child));
  for (const node of [...spare.values()].flat()) node.remove();

  let next = parent.firstChild;
  nodes.forEach((node, place) => {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    updateNode(node, wanted[place]);
  });
}

function create(description) {
  if (!(description instanceof Description)) return document.createTextNode("");
  const { tag } = description;
  if (SVG_TAGS.includes(tag)) return document.createElementNS("http://www.w3.org/2000/svg", tag);
  return document.createElement(tag);
}

function updateNode(node, description) {
  if (!(description instanceof Description)) {
    if (node.data !== String(description)) node.data = description;
    return;
  }
  updateChildren(node, description.children); // These come first, since a select's value is one.
  const before = drawnFrom.get(node)?.properties ?? {};
  for (const name of Object.keys({ ...before, ...description.properties })) {
    const value = description.properties[name];
    if (name === "value" || value !== before[name]) setProperty(node, name, value);
  }
  drawnFrom.set(node, description);
}

function setProperty(node, name, value) {
  if (name === "style") Object.assign(node.style, value);
  else if (name.startsWith("on")) node[name] = value;
  else if (name === "value" && node.tagName !== "OPTION") {
    if (node.value !== value) node.value = value;
  } else if (value === undefined) node.removeAttribute(name);
  else if (node.getAttribute(name) !== String(value)) node.setAttribute(name, value);
}

// For a handler that has changed what should be shown.
export function redraw() {
  dispatchEvent(new Event("redraw"));
}
