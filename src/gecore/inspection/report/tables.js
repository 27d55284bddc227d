// The profile, the passes, and the details of what is chosen.

const FIRST_ROWS = 300;

/** The first so many items, and a button for the others. */
function someOf(items, render, count = FIRST_ROWS) {
  const rest = items.slice(count);
  const more = make("button", { className: "link" }, `${rest.length} more`);
  more.onclick = () => more.replaceWith(...someOf(rest, render, 10 * FIRST_ROWS));
  return [...items.slice(0, count).map(render), ...(rest.length ? [more] : [])];
}

function showProfile(view) {
  const total = facts.profile.kernels_ms || 1,
    longest = most(facts.profile.kernels.map((timed) => timed.ms)) || 1;
  const columns = [
    ["#", "number", (k) => k.number, (k) => k.number],
    ["Source nodes", "rest", (k) => k.nodes[0] ?? "", (k) => make("bdi", {}, firstOf(k.nodes))],
    ["Time", "number", (k) => -k.ms, (k) => duration(k.ms)],
    ["Share", "number", (k) => -k.ms, (k) => [percent(k.ms / total), bar(k.ms / longest)]],
    ["GFLOP/s", "number", (k) => -k.gflops, (k) => k.gflops.toFixed(1)],
    ["GB/s", "number", (k) => -k.gbps, (k) => k.gbps.toFixed(1)],
    ["Of its limit", "number", (k) => k.limit_share, (k) => k.bound && [percent(k.limit_share), bar(k.limit_share)]],
    ["Kind", "", (k) => k.kind, (k) => [swatch(familyOf(k.kind)), k.kind, k.calls > 1 && ` \u00d7${k.calls}`]],
    ["Shape", "narrow", (k) => k.shape, (k) => k.shape],
  ];
  let [sorted, direction, shown] = [columns[2], 1, FIRST_ROWS];
  const rows = new Map();

  function heading(column) {
    const onclick = () => {
      [sorted, direction] = [column, column === sorted ? -direction : 1];
      fill();
    };
    return make(
      "th",
      { className: column[1], onclick },
      column[0],
      column === sorted && (direction > 0 ? " \u25be" : " \u25b4"),
    );
  }

  function row(timed) {
    const kernel = kernels.get(timed.number);
    const cells = columns.map(([, className, , cell]) => make("td", { className }, cell(timed)));
    rows.set(kernel, make("tr", { onclick: () => choose(kernel, view), title: kernelTip(kernel) }, cells));
    return rows.get(kernel);
  }

  function fill() {
    const key = sorted[2],
      found = facts.profile.kernels.filter((k) => !state.query || state.found.has(kernels.get(k.number)));
    found.sort((a, b) => direction * ((key(a) > key(b)) - (key(a) < key(b))));
    const onclick = () => fill((shown = Infinity));
    rows.clear();
    const table = make(
      "table",
      {},
      make("thead", {}, make("tr", {}, columns.map(heading))),
      make("tbody", {}, found.slice(0, shown).map(row)),
    );
    view.replaceChildren(table);
    if (found.length > shown)
      view.append(make("button", { className: "link more", onclick }, `${found.length - shown} more`));
    mark();
  }

  function mark() {
    for (const [kernel, element] of rows) element.classList.toggle("chosen", state.related.has(kernel));
  }

  state.listeners.push((change) => (change === "search" ? fill() : mark()));
  fill();
}

/** A line that opens to show more, which is made only then. */
function folded(cells, content) {
  const element = make("details", { className: content ? "" : "empty" }, make("summary", {}, cells));
  element.addEventListener("toggle", () => content && element.append(...content()), { once: true });
  return element;
}

function showPasses(view) {
  const number = (text) => make("span", { className: "number" }, text),
    wide = (...text) => make("span", { className: "wide" }, text);
  const sum = (attempts) => attempts.reduce((total, attempt) => total + attempt.count, 0);
  const largest = most(facts.stages.map((stage) => stage.nodes)) || 1;

  function attemptLine({ rule, declined, count, nodes }) {
    const text = wide(rule, declined !== null && make("span", { className: "faint" }, ` declined: ${declined}`));
    return folded([text, number(counted(count, "time"))], () => [
      make("div", { className: "names" }, someOf(nodes, nodeLink)),
    ]);
  }

  function stageLine({ name, nodes, attempts }) {
    const [made, declined] = [true, false].map((fired) =>
      attempts.filter((attempt) => (attempt.declined === null) === fired),
    );
    const counts = [sum(made) ? counted(sum(made), "rewrite") : "", sum(declined) ? `${sum(declined)} declined` : ""];
    const lines = () =>
      someOf(
        [made, declined].flatMap((group) => group.sort((a, b) => b.count - a.count)),
        attemptLine,
      );
    return folded(
      [wide(make("b", {}, name)), counts.map(number), number(counted(nodes, "node")), bar(nodes / largest)],
      attempts.length && lines,
    );
  }

  const reasons = new Map();
  for (const kernel of kernels.values())
    for (const [name, , reason] of kernel.results) listUnder(reasons, reason, [name, kernel]);
  function reasonLine([reason, tensors]) {
    const links = () =>
      someOf(tensors, ([name, kernel]) => link(name || kernel.nodes.at(-1) || `kernel ${kernel.number}`, kernel));
    return folded([wide(reason), number(counted(tensors.length, "tensor"))], () => [
      make("div", { className: "names" }, links()),
    ]);
  }

  view.append(make("h3", {}, "Why fusion declined: a tensor is written to memory because\u2026"));
  view.append(...[...reasons].sort((a, b) => b[1].length - a[1].length).map(reasonLine));
  view.append(
    make("h3", {}, "What each pass did, and the nodes after it, constants included"),
    ...facts.stages.map(stageLine),
  );
}

const pairs = (rows) =>
  make(
    "dl",
    {},
    rows.filter(Boolean).map(([name, text]) => [make("dt", {}, name), make("dd", {}, text)]),
  );
const section = (title, content) => (content.length === 0 ? [] : [make("h3", {}, title), content]);
const tensorLine = (name, type, remark) =>
  make("p", {}, name, name && " ", make("span", { className: "faint" }, type, remark && `: ${remark}`));
const kernelLink = (kernel) => link(`#${kernel.number} ${kernel.op} ${kernel.name}`, kernel);

function kernelDetails(kernel) {
  const timed = kernel.timed;
  return [
    make("div", { className: "name" }, swatch(kernel.family), `Kernel ${kernel.number}: ${kernel.op}`),
    make("div", { className: "faint" }, kernel.name),
    section(
      "Profile",
      !timed
        ? []
        : pairs([
            ["time", `${duration(timed.ms)}, ${percent(timed.ms / (facts.profile.kernels_ms || 1))} of the run`],
            timed.bound && ["speed", `${digits(timed.gflops)} GFLOP/s, ${digits(timed.gbps)} GB/s`],
            timed.bound && ["limit", [`${percent(timed.limit_share)} of ${timed.bound}`, bar(timed.limit_share)]],
            timed.bound && ["bytes", `${bytes(timed.bytes)}, of which weights ${bytes(timed.weight_bytes)}`],
            [
              "runs",
              `${counted(timed.calls, "time")} on stream ${kernel.stream}, in ${counted(timed.chunks, "chunk")}`,
            ],
          ]),
    ),
    section("Element-wise work", kernel.steps.join(", ")),
    section(counted(kernel.nodes.length, "source node"), someOf(kernel.nodes, nodeLink, 30)),
    section(
      "Writes, and why that is not fused further",
      kernel.results.map((result) => tensorLine(...result)),
    ),
  ];
}

function operatorDetails(node) {
  const attempts = node.boundary
    ? []
    : facts.stages.flatMap((stage) => stage.attempts).filter(({ nodes }) => nodes.includes(node.name));
  const rewrites = new Map(
    attempts.map(({ rule, declined }) => [
      `${rule} ${declined}`,
      tensorLine(rule, declined === null ? "rewrote it" : "declined", declined),
    ]),
  );
  const own =
    kernelsOf.get(node.name)?.map(kernelLink) ?? "None of its own: it is folded into constants, sizes or other nodes.";
  return [
    make("div", { className: "name" }, node.op),
    make("div", { className: "faint" }, node.name, node.inside && `, inside ${node.inside}`),
    section("Kernels", node.boundary ? [] : own),
    section(
      "Inputs",
      someOf(node.operands ?? [], ([name, type, isConstant]) => tensorLine(name, type, isConstant && "constant"), 30),
    ),
    section(
      "Outputs",
      someOf(node.results ?? [], ([name, type]) => tensorLine(name, type), 30),
    ),
    section("Attributes", node.attrs?.length ? pairs(node.attrs) : []),
    section("Rewrites", [...rewrites.values()]),
  ];
}

function bufferDetails(buffer) {
  return [
    make("div", { className: "name" }, `Buffer of ${bytes(buffer.bytes)}`),
    make("div", { className: "faint" }, `at offset ${buffer.start.toLocaleString("en")}`),
    section(
      "Holds",
      someOf(buffer.tensors, ([name, type]) => tensorLine(name, type), 30),
    ),
    section(
      "Used by",
      someOf(buffer.users, (number) => kernelLink(kernels.get(number)), 30),
    ),
  ];
}

function overview() {
  const { profile } = facts,
    kinds = new Map();
  for (const kernel of kernels.values()) listUnder(kinds, kernel.op, kernel.timed?.ms ?? 0);
  const shares = [...kinds].map(([kind, times]) => [
    kind,
    times.length,
    times.reduce((a, b) => a + b) / (profile?.kernels_ms || 1),
  ]);
  const kindRow = ([kind, count, share]) => [
    [swatch(familyOf(kind)), kind],
    `${profile ? `${percent(share)} in ` : ""}${counted(count, "kernel")}`,
  ];
  const slowest = [...kernels.values()]
    .filter((kernel) => kernel.timed)
    .sort((a, b) => b.timed.ms - a.timed.ms)
    .slice(0, 5);
  return [
    make("div", { className: "name" }, "The whole model"),
    section(profile ? "Time by kind of kernel" : "Kernels", pairs(shares.sort((a, b) => b[2] - a[2]).map(kindRow))),
    section("Slowest kernels", slowest.map(kernelLink)),
    section(
      "This machine's limits",
      !profile
        ? []
        : pairs([
            ...Object.entries(profile.peak_gflops).map(([type, rate]) => [type, `${digits(rate)} GFLOP/s`]),
            ["weights", `${digits(profile.weight_gbps)} GB/s`],
          ]),
    ),
    section(
      "Inputs",
      someOf(facts.inputs, ([name, type]) => tensorLine(name, type), 8),
    ),
    section(
      "Outputs",
      someOf(facts.outputs, ([name, type]) => tensorLine(name, type), 8),
    ),
    section(
      "Getting around",
      make(
        "p",
        { className: "faint" },
        "Click anything to find it in the other views. In a graph, drag or scroll to move, Ctrl and scroll to zoom, and " +
          "follow edges with \u2191 and \u2193. In the timeline and the arena, scroll to zoom and double-click to see all.",
      ),
    ),
  ];
}

function showDetails() {
  const item = state.chosen,
    describe = !item ? overview : item.users ? bufferDetails : item.nodes ? kernelDetails : operatorDetails;
  byId("details").replaceChildren(make("div", {}, describe(item).flat()));
}
