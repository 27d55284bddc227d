// Puts the page together.

function showHeader() {
  const { summary, profile, arena } = facts,
    arenaBytes = arena?.bytes ?? summary.arena_bytes;
  const tiles = [
    profile && [duration(profile.run_ms), `a run on ${counted(profile.threads, "thread")}`],
    profile && [percent(profile.limit_share), "of the machine's limit"],
    [`${summary.operators} \u2192 ${summary.kernels}`, "operators to kernels"],
    arenaBytes !== null && [bytes(arenaBytes), "arena"],
    [bytes(summary.weight_bytes), "weights"],
    [summary.target, "target"],
  ];
  byId("title").textContent = facts.title;
  byId("signature").textContent = facts.inputs
    .slice(0, 8)
    .map((input) => input.join(": "))
    .join(",  ");
  byId("tiles").append(
    ...tiles
      .filter(Boolean)
      .map(([value, label]) => make("div", { className: "tile" }, make("b", {}, value), make("span", {}, label))),
  );
  if (profile?.calls > facts.timeline.length)
    facts.notes.push(`The timeline shows the first ${facts.timeline.length} of ${profile.calls} calls.`);
  byId("notes").append(...facts.notes.map((note) => make("p", {}, note)));
}

function openView(name) {
  for (const tab of document.querySelectorAll("[role=tab]")) {
    tab.setAttribute("aria-selected", tab.dataset.view === name);
    byId(tab.dataset.view).hidden = tab.dataset.view !== name;
  }
}

function setUpSearch() {
  const box = byId("search");
  let [matches, place] = [[], 0];

  function go(step) {
    place = (place + step + matches.length) % matches.length || 0;
    byId("found").textContent = !state.query
      ? ""
      : matches.length
        ? `${place + 1} of ${matches.length}, Enter for the next`
        : "nothing found";
    choose(matches[place] ?? null);
  }

  box.oninput = () => {
    state.query = box.value.trim().toLowerCase();
    const found = state.query
      ? [...operators, ...kernels.values()].filter((item) => item.text.includes(state.query))
      : [];
    const named = found.filter((item) => !item.nodes);
    state.found = new Set([...found, ...named.flatMap((node) => kernelsOf.get(node.name) ?? [])]);
    matches = named.length ? named : found;
    place = Math.max(
      matches.findIndex((item) => item.name.toLowerCase() === state.query),
      0,
    );
    announce("search");
    go(0);
  };
  box.addEventListener("keydown", (event) => event.key === "Enter" && go(event.shiftKey ? -1 : 1));
  document.onkeydown = (event) => {
    if (event.key === "Escape") choose(null);
    if (event.key !== "/" || event.target === box) return;
    event.preventDefault();
    box.focus();
  };
}

function missing(view, text) {
  byId(view).replaceChildren(make("p", { className: "missing" }, text));
}

const graphs = {};
showHeader();
for (const tab of document.querySelectorAll("[role=tab]")) tab.onclick = () => openView(tab.dataset.view);
openView(facts.source ? "graph" : "profile");
if (facts.source) {
  graphs.source = new GraphView(byId("source-graph"), operators, 128);
  graphs.kernels = new GraphView(byId("kernel-graph"), planned, 156);
  for (const [name, view] of Object.entries(graphs)) byId(`fit-${name}`).onclick = () => view.show(view.nodes);
  const arena = new ArenaMap(byId("arena")),
    guess = facts.arena.guessed ? ". Sizes that depend on data are guesses" : "";
  byId("arena-title").textContent =
    `The arena, address against time: ${counted(facts.arena.buffers.length, "buffer")} in ${bytes(facts.arena.bytes)}${guess}`;
  byId("by-time-label").hidden = !facts.profile;
  byId("by-time").onchange = (event) => arena.setAxis(event.target.checked);
  showPasses(byId("passes"));
} else {
  for (const view of ["graph", "memory", "passes"])
    missing(view, "This needs the model's source: an .om holds only code and weights.");
}
byId("streams").hidden = !facts.timeline.length;
if (facts.timeline.length) new Timeline(byId("timeline"));
if (facts.profile) showProfile(byId("profile"));
else missing("profile", "The model was not run, so there is no profile.");
setUpSearch();
state.listeners.push(showDetails);
showDetails();
matchMedia("(prefers-color-scheme: dark)").onchange = () => {
  palette.clear();
  announce("colours");
};
