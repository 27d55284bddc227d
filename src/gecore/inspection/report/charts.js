// The timeline of the streams, and the map of the arena.

/** Round numbers from `low` to `high`, about `count` of them. */
function ticks(low, high, count, smallest = 0) {
  const rough = Math.max((high - low) / Math.max(count, 1), smallest),
    power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough),
    first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 || 0 }, (_, place) => (first + place) * step);
}
const precisely = (x) => String(Number(x.toPrecision(7)));

/** Boxes over an axis that the wheel zooms and a drag moves. A box has an `item`, `from`, `to`, `top` and `bottom`. */
class Chart extends Surface {
  constructor(canvas, left) {
    super(canvas);
    Object.assign(this, { left, right: 12, below: 20 });
    canvas.ondblclick = () => this.reset(this.end);
  }

  reset(end) {
    Object.assign(this, { end: end || 1, first: 0, span: end || 1 });
    this.invalidate();
  }

  get inner() {
    return this.width - this.left - this.right;
  }

  xOf(position) {
    return this.left + ((position - this.first) / this.span) * this.inner;
  }

  drag(dx) {
    this.first = clamp(this.first - (dx / this.inner) * this.span, 0, this.end - this.span);
  }

  wheel(event, dx, dy) {
    const share = clamp((event.offsetX - this.left) / this.inner, 0, 1),
      fixed = this.first + share * this.span;
    this.span = clamp(this.span * Math.exp(clamp(dy, -100, 100) / 300), this.end / 1e5, this.end);
    this.first = fixed - share * this.span;
    this.drag(-dx);
  }

  itemAt(x, y) {
    const hits = (box) =>
      this.xOf(box.from) <= x + 1 && x - 1 <= this.xOf(box.to) && box.top - 1 <= y && y <= box.bottom + 1;
    return (x >= this.left && this.boxes?.findLast(hits)?.item) || null;
  }

  drawAxis(context, label, smallest) {
    Object.assign(context, { textAlign: "center" });
    for (const tick of ticks(this.first, this.first + this.span, this.inner / 110, smallest)) {
      context.fillStyle = colour("line");
      context.fillRect(Math.round(this.xOf(tick)), 4, 1, this.height - this.below - 1);
      context.fillStyle = colour("faint");
      context.fillText(
        tick ? label(tick) : "0",
        Math.min(this.xOf(tick), this.width - 24),
        this.height - this.below / 2 + 1,
      );
    }
    context.textAlign = "left";
  }

  drawBoxes(context) {
    for (const box of this.boxes) {
      const [x0, x1] = [Math.max(this.xOf(box.from), this.left), Math.min(this.xOf(box.to), this.left + this.inner)];
      if (x1 < x0) continue;
      const marked = state.related.has(box.item) || this.isMarked(box),
        height = box.bottom - box.top;
      const dimmed = state.query && !marked && !state.found.has(box.kernel);
      const shape = [x0, box.top, Math.max(x1 - x0 - (x1 - x0 > 3), 0.6), Math.max(height - (height > 3), 0.8)];
      Object.assign(context, { fillStyle: colour(box.kernel.family), globalAlpha: dimmed ? 0.15 : marked ? 1 : 0.78 });
      context.fillRect(...shape);
      context.globalAlpha = 1;
      if (marked) Object.assign(context, { strokeStyle: colour("ink"), lineWidth: 1.5 }).strokeRect(...shape);
      if (x1 - x0 < 56 || height < 14 || dimmed) continue;
      context.fillStyle = "#fff";
      drawFitted(context, box.label, x0 + 4, box.top + Math.min(height / 2, 10), x1 - x0 - 8, true);
    }
  }

  isMarked() {
    return false;
  }
}

class Timeline extends Chart {
  constructor(canvas) {
    super(canvas, 68);
    this.streams = 1 + most(facts.timeline.map(([, stream]) => stream));
    this.lane = this.streams > 4 ? 14 : 22;
    canvas.style.height = `${8 + this.streams * this.lane + this.below}px`;
    this.boxes = facts.timeline.map(([number, stream, from, length]) => {
      const kernel = kernels.get(number),
        top = 8 + stream * this.lane;
      return {
        item: kernel,
        kernel,
        label: kernel.nodes[0] ?? kernel.op,
        from,
        to: from + length,
        top,
        bottom: top + this.lane,
      };
    });
    this.reset(most(this.boxes.map((box) => box.to)));
  }

  tipOf = kernelTip;

  draw(context) {
    this.drawAxis(context, (tick) => duration(tick / 1000, precisely));
    for (let stream = 0; stream < this.streams; stream++)
      context.fillText(`stream ${stream}`, 10, 8 + (stream + 0.5) * this.lane);
    this.drawBoxes(context);
  }
}

class ArenaMap extends Chart {
  constructor(canvas) {
    super(canvas, 68);
    this.below = 26;
    this.setAxis(false);
  }

  /** Along the kernels in the order of the plan, or along the time that they took. */
  setAxis(byTime) {
    const offset = least([...kernels.keys()]),
      spans = new Map();
    if (!byTime) for (const number of kernels.keys()) spans.set(number, [number - offset, number - offset + 1]);
    else
      for (const [number, , from, length] of facts.timeline)
        spans.set(number, [spans.get(number)?.[0] ?? from, from + length]);
    this.boxes = facts.arena.buffers.flatMap((item) => {
      const own = item.users.flatMap((number) => spans.get(number) ?? []),
        label = firstOf(item.tensors.map(([name]) => name));
      return own.length ? [{ item, kernel: kernels.get(item.users[0]), label, from: least(own), to: most(own) }] : [];
    });
    this.axis = byTime ? [(tick) => duration(tick / 1000, precisely), 0] : [(tick) => `kernel ${tick + offset}`, 1];
    this.reset(most([...spans.values()].map(([, to]) => to)));
  }

  isMarked(box) {
    return box.item.users.includes(state.chosen?.number);
  }

  tipOf(buffer) {
    return [
      `${bytes(buffer.bytes)} at ${bytes(buffer.start)}`,
      ...buffer.tensors.slice(0, 4).map((each) => each.join(" ")),
    ].join("\n");
  }

  draw(context) {
    const total = facts.arena.bytes || 1,
      yOf = (address) => 14 + (1 - address / total) * (this.height - this.below - 14);
    this.drawAxis(context, ...this.axis);
    for (const tick of ticks(0, total, this.height / 70, 1)) {
      context.fillStyle = colour("line");
      context.fillRect(this.left, Math.round(yOf(tick)), this.inner, 1);
      Object.assign(context, { fillStyle: colour("faint"), textAlign: "right" });
      context.fillText(bytes(tick, precisely), this.left - 8, yOf(tick));
    }
    context.textAlign = "left";
    for (const box of this.boxes) [box.top, box.bottom] = [yOf(box.item.start + box.item.bytes), yOf(box.item.start)];
    this.drawBoxes(context);
  }
}
