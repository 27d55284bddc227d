// The graphs before and after fusion. Only what is in sight is drawn, so their size hardly matters.

const NODE = { height: 36, row: 54, gap: 16 };
const OVERVIEW_WIDTH = 14;

/** Gives each node a row below all that it reads, and a place near them. Nodes come in running order. */
function layOut(nodes, pitch) {
  for (const node of nodes) Object.assign(node, { to: [], from: node.from.map((place) => nodes[place]) });
  for (const node of nodes) {
    node.row = most(node.from.map((other) => other.row + 1));
    for (const other of node.from) other.to.push(node);
  }
  // A side branch moves down to where it is needed, unless that lengthens more edges than it shortens.
  for (const node of nodes.toReversed()) {
    if (node.to.length) node.row = Math.max(node.row, least(node.to.map((other) => other.row)) - 1);
  }
  for (const node of nodes) {
    if (node.from.length > node.to.length) node.row = most(node.from.map((other) => other.row + 1));
  }
  const rows = Array.from({ length: most(nodes.map((node) => node.row + 1)) }, () => []);
  for (const node of nodes) rows[node.row].push(Object.assign(node, { x: 0, y: node.row * NODE.row }));
  for (const [side, order] of [
    ["from", rows],
    ["to", rows.toReversed()],
    ["from", rows],
  ]) {
    for (const row of order) {
      for (const node of row) {
        const near = node[side].map((other) => [other.x, 1 / (other.row - node.row) ** 2]);
        const weight = near.reduce((sum, [, each]) => sum + each, 0);
        if (weight) node.x = near.reduce((sum, [x, each]) => sum + x * each, 0) / weight;
        node.x *= 0.85; // or a deep graph drifts sideways
      }
      spread(
        row.sort((a, b) => a.x - b.x),
        pitch,
      );
    }
  }
  return rows;
}

/** Moves the nodes of a row apart, as little as can be: those that touch move as one block. */
function spread(row, pitch) {
  const blocks = [];
  row.forEach((node, place) => {
    const block = { sum: node.x - place * pitch, count: 1 };
    while (blocks.length && blocks.at(-1).sum / blocks.at(-1).count > block.sum / block.count) {
      const { sum, count } = blocks.pop();
      Object.assign(block, { sum: block.sum + sum, count: block.count + count });
    }
    blocks.push(block);
  });
  let place = 0;
  for (const { sum, count } of blocks) {
    for (const end = place + count; place < end; place++) row[place].x = sum / count + place * pitch;
  }
}

class GraphView extends Surface {
  constructor(canvas, nodes, nodeWidth) {
    super(canvas);
    Object.assign(this, { nodes, nodeWidth, rows: layOut(nodes, nodeWidth + NODE.gap), scale: 1, x: 0, y: null });
    this.longest = most(nodes.map((node) => node.timed?.ms ?? 0));
    this.bottom = Math.max(this.rows.length - 1, 1) * NODE.row;
    canvas.onkeydown = (event) => this.key(event);
  }

  // `x` and `y` are the point of the graph that is in the middle.
  toGraph(x, y) {
    return [this.x + (x - this.width / 2) / this.scale, this.y + (y - this.height / 2) / this.scale];
  }

  show(nodes) {
    const [xs, ys] = ["x", "y"].map((axis) => nodes.map((node) => node[axis]));
    const [left, right, top, bottom] = [least(xs), -least(xs.map((x) => -x)), least(ys), most(ys)];
    [this.x, this.y] = [(left + right) / 2, (top + bottom) / 2];
    this.scale = Math.min(
      1,
      this.width / (right - left + 1.4 * this.nodeWidth),
      this.height / (bottom - top + 2 * NODE.row),
    );
    this.invalidate();
  }

  follow() {
    const own = this.nodes.filter((node) => state.related.has(node));
    if (!own.length || !this.width) return;
    this.show(own);
    if (this.scale < 0.6) this.show([own.at(-1)]);
  }

  drag(dx, dy, startX, y) {
    if (startX > this.width - OVERVIEW_WIDTH) this.y = (y / this.height) * this.bottom;
    else [this.x, this.y] = [this.x - dx / this.scale, this.y - dy / this.scale];
  }

  click(x, y) {
    if (x <= this.width - OVERVIEW_WIDTH) return super.click(x, y);
    this.drag(0, 0, x, y);
    this.invalidate();
  }

  wheel(event, dx, dy) {
    if (event.ctrlKey || event.metaKey) this.zoom(Math.exp(-clamp(dy, -30, 30) / 100), event.offsetX, event.offsetY);
    else this.drag(-dx, -dy, 0);
  }

  zoom(factor, x = this.width / 2, y = this.height / 2) {
    const before = this.toGraph(x, y);
    this.scale = clamp(this.scale * factor, 1e-4, 2);
    const after = this.toGraph(x, y);
    [this.x, this.y] = [this.x + before[0] - after[0], this.y + before[1] - after[1]];
  }

  key(event) {
    const next = state.chosen?.[{ ArrowUp: "from", ArrowDown: "to" }[event.key]]?.[0];
    const factor = { "+": 1.4, "=": 1.4, "-": 1 / 1.4 }[event.key];
    if (next) choose(next);
    else if (factor && !event.ctrlKey && !event.metaKey) this.zoom(factor);
    else return;
    event.preventDefault();
    this.invalidate();
  }

  itemAt(x, y) {
    const [across, down] = this.toGraph(x, y);
    const hits = (node) =>
      Math.abs(node.x - across) <= this.nodeWidth / 2 && Math.abs(node.y - down) <= NODE.height / 2;
    return this.rows[Math.round(down / NODE.row)]?.find(hits) ?? null;
  }

  tipOf(node) {
    return node.nodes
      ? kernelTip(node)
      : [`${node.op} ${node.name}`, ...(node.results ?? []).map(([, type]) => type)].join("\n");
  }

  middleOfTop() {
    const xs = this.rows
      .slice(0, 12)
      .flat()
      .map((node) => node.x)
      .sort((a, b) => a - b);
    return xs[xs.length >> 1] ?? 0;
  }

  draw(context) {
    if (this.y === null) [this.x, this.y] = [this.middleOfTop(), this.height / 2 - NODE.row];
    const margin = this.height / 2 / this.scale - NODE.row;
    this.y = 2 * margin > this.bottom ? this.bottom / 2 : clamp(this.y, margin, this.bottom - margin);
    const [left, top] = this.toGraph(0, 0),
      [right, bottom] = this.toGraph(this.width, this.height);
    context.save();
    context.scale(this.scale, this.scale);
    context.translate(-left, -top);
    for (const bold of [false, true]) this.drawEdges(context, top, bottom, bold);
    for (const row of this.rows.slice(Math.max(Math.floor(top / NODE.row), 0), Math.ceil(bottom / NODE.row) + 1)) {
      for (const node of row)
        if (node.x + this.nodeWidth > left && node.x - this.nodeWidth < right) this.drawNode(context, node);
    }
    context.restore();
    this.drawOverview(context, top, bottom);
  }

  drawEdges(context, top, bottom, bold) {
    context.beginPath();
    for (const node of this.nodes) {
      for (const other of node.from) {
        if (node.y < top || other.y > bottom || bold !== (node === state.chosen || other === state.chosen)) continue;
        const [y0, y1, span] = [other.y + NODE.height / 2, node.y - NODE.height / 2, node.row - other.row];
        context.moveTo(other.x, y0);
        if (span === 1) {
          context.bezierCurveTo(other.x, (y0 + y1) / 2, node.x, (y0 + y1) / 2, node.x, y1);
          continue;
        }
        // A long edge runs beside the rows that it skips.
        const side = other.x + ((other.x >= node.x ? 1 : -1) * (this.nodeWidth + NODE.gap)) / 2,
          turn = NODE.row - NODE.height;
        context.bezierCurveTo(other.x, y0 + turn / 2, side, y0, side, y0 + turn);
        context.lineTo(side, y1 - turn);
        context.bezierCurveTo(side, y1, node.x, y1 - turn / 2, node.x, y1);
      }
    }
    context.strokeStyle = colour(bold ? "accent" : "edge");
    context.lineWidth = Math.max(bold ? 1.8 : 1, 0.4 / this.scale);
    context.stroke();
  }

  drawNode(context, node) {
    const width = this.nodeWidth,
      [x, y] = [node.x - width / 2, node.y - NODE.height / 2];
    const mark = state.related.has(node) ? "accent" : state.found.has(node) ? "found" : null;
    const tint = colour(node.family ?? "edge");
    if (this.scale < 0.3) {
      context.fillStyle = mark ? colour(mark) : tint;
      return context.fillRect(x, y, Math.max(width, 3 / this.scale), Math.max(NODE.height, 1 / this.scale));
    }
    context.beginPath();
    context.roundRect(x, y, width, NODE.height, node.boundary ? NODE.height / 2 : 5);
    for (const [fill, alpha] of [
      [colour("panel"), 1],
      [tint, !node.family ? 0 : mark === "accent" ? 0.26 : 0.1],
    ]) {
      Object.assign(context, { fillStyle: fill, globalAlpha: alpha }).fill();
    }
    Object.assign(context, {
      globalAlpha: 1,
      strokeStyle: mark ? colour(mark) : tint,
      lineWidth: mark ? 2.4 : 1,
    }).stroke();
    const inset = node.boundary ? 14 : 8,
      time = node.timed ? duration(node.timed.ms) : "";
    if (time) {
      context.fillStyle = tint;
      context.fillRect(x + 4, y + NODE.height - 3.5, ((width - 8) * node.timed.ms) / (this.longest || 1), 2.5);
    }
    Object.assign(context, { fillStyle: colour("ink"), font: "600 12px system-ui, sans-serif" });
    drawFitted(context, node.op, x + inset, y + 11, width - 2 * inset - (time ? 48 : 0));
    Object.assign(context, { fillStyle: colour("faint"), font: "10.5px system-ui, sans-serif" });
    drawFitted(context, node.name, x + inset, y + 25, width - 2 * inset, !node.nodes);
    context.fillText(time, x + width - inset - context.measureText(time).width, y + 11);
  }

  /** A scroll bar that also shows where the matches and the choice are. */
  drawOverview(context, top, bottom) {
    const x = this.width - OVERVIEW_WIDTH,
      at = (y) => (y / this.bottom) * (this.height - 3);
    context.fillStyle = colour("page");
    context.fillRect(x, 0, OVERVIEW_WIDTH, this.height);
    context.fillStyle = colour("edge");
    context.fillRect(x + 3, at(top), OVERVIEW_WIDTH - 6, Math.max(at(bottom - top), 8));
    for (const [marked, name] of [
      [state.found, "found"],
      [state.related, "accent"],
    ]) {
      context.fillStyle = colour(name);
      for (const node of marked.size ? this.nodes : [])
        if (marked.has(node)) context.fillRect(x, at(node.y), OVERVIEW_WIDTH, 2);
    }
  }
}
