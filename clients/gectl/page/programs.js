// The rest of the page: the ranks, and the streams and the arena of one program of one of them.
const [KERNEL, RECORD, WAIT] = [1, 2, 3];
const SLOT = 1000;
let programs, shown, view;

// A name is two words.
function namesOf(places) {
  return places.flatMap((place, i) => i % 2 ? [] : [plan.words[place] + plan.words[places[i + 1]]]);
}

// The ops that take longest get colours, warm ones if they are traffic. A fused kernel counts as its
// first op that is no cast. Gives the legend.
function colourByOp(kernels) {
  const ops = new Map(), left = [[BLUE, GREEN, VIOLET, TEAL, OLIVE], [ORANGE, RED, BROWN]], legend = [];
  const opOf = kernel => kernel.ops.find(op => plan.words[op] !== "Cast") ?? kernel.ops[0];
  for (const kernel of kernels) {
    const op = opOf(kernel);
    if (!ops.has(op)) ops.set(op, {op, traffic: kernel.traffic, ns: 0});
    ops.get(op).ns += kernel.to - kernel.from;
  }
  for (const entry of [...ops.values()].sort((a, b) => b.ns - a.ns)) {
    entry.colour = left[entry.traffic].shift();
    if (entry.colour) legend.push([plan.words[entry.op], entry.colour]);
  }
  for (const kernel of kernels) kernel.colour = ops.get(opOf(kernel)).colour ?? GREY;
  return legend.length < ops.size ? [...legend, ["Other ops", GREY]] : legend;
}

// Boxes for the kernels and the arena's buffers. A program of open shapes has no modelled times, so
// there every kernel is SLOT wide.
function layOut(program) {
  const clocks = Array(program.streams).fill(0), events = [], kernels = [];
  const buffers = program.buffers.map(([offset, bytes, ...name]) => ({
    name, offset, bytes, y: 1 - (offset + bytes) / program.arena, h: bytes / program.arena}));
  for (const [kind, stream, ns, ...rest] of program.tasks) {
    if (kind === RECORD) events[rest[0]] = clocks[stream];
    if (kind === WAIT) clocks[stream] = Math.max(clocks[stream], events[rest[0]] + (program.open ? 0 : ns));
    if (kind !== KERNEL) continue;
    const [ops, names, more, touched, traffic = 0] = rest;
    const from = clocks[stream], to = clocks[stream] += program.open ? SLOT : ns;
    for (const buffer of touched.map(index => buffers[index])) {
      buffer.first ??= kernels.length;
      buffer.from ??= from;
      Object.assign(buffer, {last: kernels.length, to: Math.max(buffer.to ?? 0, to)});
    }
    kernels.push({from, to, names, more, ops, traffic, y: (stream + 0.1) / program.streams, h: 0.8 / program.streams});
  }
  const legend = colourByOp(kernels), tensors = buffers.filter(buffer => "first" in buffer);
  for (const tensor of tensors) tensor.colour = kernels[tensor.first].colour;
  return {kernels, tensors, legend, timed: !program.open && clocks.some(Boolean), end: Math.max(1, ...clocks),
          peak: findPeak(tensors, kernels.length)};
}

function findPeak(tensors, length) {
  const changes = new Float64Array(length + 1);
  for (const {first, last, bytes} of tensors) changes[first] += bytes, changes[last + 1] -= bytes;
  let alive = 0, peak = {bytes: 0, at: 0};
  changes.forEach((change, at) => { if ((alive += change) > peak.bytes) peak = {bytes: alive, at}; });
  return peak;
}

// A tensor's own name may be a mere number, so that of the node which writes it follows.
function nameOfTensor({name, first}) {
  const [own] = namesOf(name), [node] = namesOf(shown.kernels[first].names);
  return /^t\d+$/.test(own) ? `${own}, of ${node}` : own;
}

function select(number) {
  const program = programs[$("program").selectedIndex = number];
  const isWholeStep = programs.every(other => other === program || other.name === "load");
  shown = layOut(program);
  $("next").replaceChildren(program.next.length ? "then " : "");
  for (const next of new Set(program.next)) add($("next"), "button", next).onclick = () => select(next);
  $("scale").textContent = program.open ? "in order: their times depend on each run's shapes." : "in modelled time.";
  $("arena-note").textContent = program.open
    ? "is placed by each run, once its shapes are known."
    : "with offsets rising upwards, on the same time line. A tensor has the colour of the op that writes it.";
  $("arena").style.height = program.open ? 0 : "260px";
  showFigures($("figures"), [
    ["Kernels", count(shown.kernels.length)], ["Streams", program.streams],
    shown.timed && [isWholeStep ? "Modelled time" : "Modelled time of this program", time(shown.end)],
    ["Arena", program.open ? "by each run" : size(program.arena)],
    !program.open && ["Alive at the peak", size(shown.peak.bytes)], ["Constant weights", size(summary.weight_bytes)],
    summary.swap && ["Swapped to the host", size(summary.swap.host_bytes)],
  ]);
  showLegend($("ops"), shown.legend);
  $("streams").style.height = `${Math.min(400, 30 * program.streams + 10)}px`;
  const largest = [...shown.tensors].sort((a, b) => b.bytes - a.bytes).slice(0, 25);
  fill($("largest"), ["Tensor", "Size", "Offset", "Kernels", "At the peak"], largest.map(t => [
    nameOfTensor(t), size(t.bytes), t.offset, `${t.first} to ${t.last}`,
    t.first <= shown.peak.at && shown.peak.at <= t.last ? "yes" : "",
  ])).forEach((row, i) => row.onclick = () => view.show(largest[i].from, largest[i].to));
  view.reset(shown.end, shown.timed);
}

// With gears, loops or control flow the first program may only choose another. So the one shown is a
// pipeline's pass, that with the largest arena or, if each run places its own, that with most tasks.
function offer(list) {
  programs = list;
  $("program").replaceChildren();
  programs.forEach(({name}, number) => add($("program"), "option", `${number}: ${name}`));
  const weights = programs.map(({name, arena, tasks}) => name === "load" ? 0
    : (/^(for|back)ward/.test(name) ? 1e15 : 0) + arena + tasks.length);
  select(weights.reduce((best, weight, number) => weight > weights[best] ? number : best, 0));
}

const span = (first, length) => length > 1 ? `${first} to ${first + length - 1}` : length ? `${first}` : "none";

// A row stands for ranks that are alike. Those of the expert axis divide the rows that they are fed.
function showRanks({cut, reason, shared, ranks, expert_parallel}) {
  $("deployment").hidden = $("rank").parentNode.hidden = false;
  $("cut").textContent = (cut === "CUT_NONE" ? "of the devices" : `under cut ${cut.replace("CUT_", "")}: ${reason}`) +
    ". Traffic and times are a step's, modelled, and without waits.";
  const swaps = summary.swap ? 1 : 0;
  const rows = fill($("ranks"), [
    "Rank", "Stage", shared.length ? `Rows of ${shared[0].name}` : "Rows", "Memory", "Variables", ...["Swapped"].slice(0, swaps),
    "Traffic", "Collectives", "Compute", "Exchange", "Step", "Returns results",
  ], ranks.map(({first_rank, count: length, stage, rows: [own], returns_results, figures: f}) => [
    span(first_rank, length), stage,
    !own ? "" : length > 1 && own.count ? `${own.count / expert_parallel} each` : span(own.first, own.count / expert_parallel),
    size(f.memory_bytes), size(f.variable_bytes), ...[size(f.swapped_bytes)].slice(0, swaps), size(f.traffic_bytes), count(f.collectives),
    ...[f.modelled_compute_ns, f.modelled_traffic_ns, f.modelled_step_ns].map(ns => f.modelled_step_ns ? time(ns) : "-"),
    returns_results ? "yes" : "",
  ]));
  function choose(index) {
    const {first_program, program_count} = ranks[$("rank").selectedIndex = index].figures;
    rows.forEach((row, i) => row.classList.toggle("chosen", i === index));
    offer(plan.programs.slice(first_program, first_program + program_count));
  }
  for (const {first_rank, count: length} of ranks) add($("rank"), "option", span(first_rank, length));
  rows.forEach((row, i) => row.onclick = () => choose(i));
  $("rank").onchange = event => choose(event.target.selectedIndex);
  choose(0);
}

function describeKernel({names, more, ops, from, to}) {
  return [namesOf(names).join(", ") + (more ? ` and ${more} more` : ""), ops.map(op => plan.words[op]).join(" + "),
          ...shown.timed ? [`${time(to - from)}, modelled`] : []].join("\n");
}

if (summary) {
  view = new TimeView($("axis"), [
    {canvas: $("streams"), boxes: () => shown.kernels, describe: describeKernel},
    {canvas: $("arena"), boxes: () => shown.tensors, describe: t => `${nameOfTensor(t)}\n${size(t.bytes)} at ${t.offset}`},
  ]);
  $("program").onchange = event => select(event.target.selectedIndex);
  if (plan.passes.length)
    fill($("passes"), ["Pass", "Measured"], plan.passes.map(([name, ms]) => [name, time(ms * 1e6)]));
  else
    add($("passes"), "caption", "No times were found beside the plan. gectl compile -o writes them when it compiles anew.");
  if (summary.deployment) showRanks(summary.deployment);
  else offer(plan.programs);
}
