"use strict";
// The facts, what is chosen and found among them, and the helpers of all views.
// Text from the model reaches the document only as text nodes, never as markup.

const byId = (id) => document.getElementById(id);
const facts = JSON.parse(byId("facts").textContent);

/** An element. Children that are strings stay text. */
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat(2)) if (child || child === 0) element.append(child);
  return element;
}

function listUnder(map, key, item) {
  if (!map.has(key)) map.set(key, []);
  map.get(key).push(item);
}

const least = (numbers) => numbers.reduce((a, b) => Math.min(a, b), Infinity);
const most = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);
const clamp = (x, low, high) => Math.max(low, Math.min(x, high));
const digits = (x) => String(Number(x.toPrecision(3)));
const percent = (x) => `${(100 * x).toFixed(x > 0 && x < 0.1 ? 1 : 0)}%`;
const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const firstOf = (names) => (names.length > 1 ? `${names[0]} +${names.length - 1}` : (names[0] ?? ""));

function scaled(x, units, format = digits) {
  const step = clamp(Math.floor(Math.log10(x || 1) / 3), 0, units.length - 1);
  return `${format(x / 1000 ** step)} ${units[step]}`;
}
const bytes = (n, format) => scaled(n, ["B", "kB", "MB", "GB"], format);
const duration = (ms, format) => scaled(ms * 1e6, ["ns", "\u00b5s", "ms", "s"], format);

const FAMILIES = {
  product: ["product", "convolution", "winograd"],
  window: ["depthwise", "pooling"],
  chain: ["chain"],
  reduction: ["reduction", "scan"],
  element: ["element-wise"],
  move: ["copy", "gather", "scatter"],
};
const familyOf = (kind) => Object.keys(FAMILIES).find((family) => FAMILIES[family].includes(kind)) ?? "other";
const palette = new Map();
function colour(name) {
  if (!palette.has(name)) palette.set(name, getComputedStyle(document.body).getPropertyValue(`--${name}`));
  return palette.get(name);
}

function swatch(family) {
  const element = make("span", { className: "swatch" });
  element.style.background = `var(--${family})`;
  return element;
}

function bar(share) {
  const filled = make("i", {});
  filled.style.width = `${100 * clamp(share, 0, 1)}%`;
  return make("span", { className: "bar" }, filled);
}

// A kernel is known from the plan, from the profile, or from both.
const operators = facts.source ?? [];
const planned = facts.kernels ?? [];
const kernels = new Map(planned.filter((node) => !node.boundary).map((node) => [node.number, node]));
for (const timed of facts.profile?.kernels ?? []) {
  const { number, kind, shape, nodes, steps, stream } = timed;
  if (!kernels.has(number)) kernels.set(number, { number, op: kind, nodes, steps, stream, results: [] });
  Object.assign(kernels.get(number), { timed, name: shape || steps.join() });
}
const operatorsNamed = new Map(),
  kernelsOf = new Map();
for (const kernel of kernels.values()) {
  kernel.family = familyOf(kernel.op);
  kernel.text = [kernel.op, kernel.name, ...kernel.nodes, ...kernel.results.map(([name]) => name)]
    .join("\n")
    .toLowerCase();
  for (const name of kernel.nodes) listUnder(kernelsOf, name, kernel);
}
for (const node of operators) {
  if (!node.boundary) listUnder(operatorsNamed, node.name, node);
  node.family = node.boundary ? null : kernelsOf.get(node.name)?.[0].family;
  const constants = (node.operands ?? []).filter(([, , isConstant]) => isConstant);
  node.text = [node.op, node.name, ...[...node.results, ...constants].map(([name]) => name)].join("\n").toLowerCase();
}

/** `chosen` is an operator, a kernel or a buffer; `related` has it and what it stands for in the other views. */
const state = { chosen: null, related: new Set(), query: "", found: new Set(), listeners: [] };
const announce = (change, origin) => state.listeners.forEach((listener) => listener(change, origin));

function choose(item, origin) {
  const isKernel = item && kernels.get(item.number) === item;
  const own = !item
    ? []
    : isKernel
      ? [item]
      : (item.users?.map((n) => kernels.get(n)) ?? kernelsOf.get(item.name) ?? []);
  const names = isKernel ? item.nodes : [];
  state.chosen = item;
  state.related = new Set(item ? [item, ...own, ...names.flatMap((name) => operatorsNamed.get(name) ?? [])] : []);
  announce("choice", origin);
}

function link(text, item) {
  return item ? make("button", { className: "link", onclick: () => choose(item) }, text) : make("div", {}, text);
}
const nodeLink = (name) => link(name, operatorsNamed.get(name)?.at(-1) ?? kernelsOf.get(name)?.[0]);

function kernelTip(kernel) {
  const time = kernel.timed ? `, ${duration(kernel.timed.ms)}` : "";
  const rest = kernel.nodes.length > 4 ? [`and ${kernel.nodes.length - 4} more`] : [];
  return [`#${kernel.number} ${kernel.op} ${kernel.name}${time}`, ...kernel.nodes.slice(0, 4), ...rest].join("\n");
}

/** A canvas that is drawn when needed, and passes on drags, the wheel, hovering and clicks. */
class Surface {
  constructor(canvas) {
    Object.assign(this, { canvas, width: 0, height: 0 });
    new ResizeObserver(() => this.paint()).observe(canvas);
    state.listeners.push((change, origin) => {
      this.measure();
      if (change === "choice" && origin !== this) this.follow();
      this.invalidate();
    });
    let press = null;
    canvas.onpointerdown = (event) => {
      press = { x: event.offsetX, y: event.offsetY, startX: event.offsetX, moved: false };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      const { offsetX: x, offsetY: y } = event;
      if (press && (press.moved || Math.hypot(x - press.x, y - press.y) > 3)) {
        this.drag(x - press.x, y - press.y, press.startX, y);
        Object.assign(press, { x, y, moved: true });
        this.invalidate();
      }
      this.showTip(press ? null : this.itemAt(x, y), event);
    };
    canvas.onpointerup = (event) => {
      if (press && !press.moved) this.click(event.offsetX, event.offsetY);
      press = null;
    };
    canvas.onpointerleave = () => (byId("tip").hidden = true);
    canvas.addEventListener(
      "wheel",
      (event) => {
        event.preventDefault();
        const unit = event.deltaMode ? 20 : 1;
        this.wheel(event, event.deltaX * unit, event.deltaY * unit);
        this.invalidate();
      },
      { passive: false },
    );
  }

  follow() {}

  click(x, y) {
    choose(this.itemAt(x, y), this);
  }

  showTip(item, event) {
    const tip = byId("tip");
    tip.hidden = !item;
    this.canvas.style.cursor = item ? "pointer" : "";
    if (!item) return;
    tip.textContent = this.tipOf(item);
    tip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 24), 0)}px`;
    tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 4)}px`;
  }

  measure() {
    if (this.canvas.clientWidth) [this.width, this.height] = [this.canvas.clientWidth, this.canvas.clientHeight];
  }

  invalidate() {
    this.pending ||= requestAnimationFrame(() => this.paint());
  }

  paint() {
    this.pending = 0;
    if (!this.canvas.clientWidth) return;
    this.measure();
    [this.canvas.width, this.canvas.height] = [this.width * devicePixelRatio, this.height * devicePixelRatio];
    const context = this.canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(context, { font: "11px system-ui, sans-serif", textBaseline: "middle" });
    this.draw(context);
  }
}

/** Draws text, without its start or its end if it is too wide. */
function drawFitted(context, text, x, y, width, keepEnd = false) {
  let kept = Math.min(text.length, Math.floor(width / 3));
  const cut = () =>
    kept === text.length ? text : keepEnd ? `\u2026${text.slice(-kept)}` : `${text.slice(0, kept)}\u2026`;
  for (let wide; kept > 2 && (wide = context.measureText(cut()).width) > width;)
    kept = Math.floor((kept * width) / wide);
  if (kept > 2 || kept === text.length) context.fillText(cut(), x, y);
}
