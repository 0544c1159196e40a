// The top of the page: the strategy, the step, the memory, the pipeline and the runners-up.

// Each part is a name, an amount and a colour.
function showBar(section, parts, unit) {
  const shown = parts.filter(([, amount]) => amount > 0), total = shown.reduce((sum, [, x]) => sum + x, 0);
  section.hidden = !total;
  for (const [, amount, colour] of shown)
    Object.assign(add(section.querySelector(".bar"), "div").style, {width: `${100 * amount / total}%`, background: colour});
  showLegend(section.querySelector(".legend"), shown.map(([name, amount, colour]) => [`${name} ${unit(amount, total)}`, colour]));
}

function showHeadline({estimate, deployment, recompute}) {
  const devices = deployment?.devices ?? 1, limit = estimate.memory?.limit_bytes;
  const [unit, rate] = estimate.tokens_per_second ? ["Tokens", estimate.tokens_per_second] : ["Samples", estimate.samples_per_second];
  const isOpen = /UNKNOWN|DYNAMIC/.test(summary.build);
  showFigures($("headline"), [
    ["Devices", `${count(devices)} × ${summary.target}`],
    estimate.step_seconds && ["Modelled step", time(estimate.step_seconds * 1e9)],
    rate && [`${unit} a second`, count(rate)],
    rate && devices > 1 && ["On each device", count(rate / devices)],
    ["Memory", size(estimate.device_bytes) + (isOpen ? " or more" : "") + (limit ? ` of ${size(limit)}` : "")],
  ]);
  const d = deployment ?? {}, above = (name, value) => value > 1 && [name, value];
  showFigures($("strategy"), [
    above("Data parallel", d.data_parallel), above("Tensor parallel", d.tensor_parallel),
    above("Context parallel", d.context_parallel), above("Expert parallel", d.expert_parallel),
    above("Pipeline stages", d.stages), above("Virtual stages", d.virtual_stages), above("Micro-batches", d.micro_batches),
    deployment && ["Shard", d.shard || "none"],
    (recompute || summary.search) && ["Recomputation", !recompute ? "none" : !estimate.step_seconds
      ? `${count(recompute.kernel_count)} kernels` : `${percent(recompute.modelled_ns / 1e9 / estimate.step_seconds)} of the step`],
  ]);
}

function showShares({compute_seconds, exposed_seconds, bubble_seconds, device_bytes, memory}) {
  showBar($("step"), [["Compute", compute_seconds, BLUE], ["Exposed traffic", exposed_seconds, ORANGE], ["Bubble", bubble_seconds, GREY]],
    (seconds, total) => `${time(seconds * 1e9)} (${percent(seconds / total)})`);
  if (!memory) return;
  const free = memory.limit_bytes - device_bytes;
  showBar($("memory"), [
    ["Weights", memory.weight_bytes, BLUE], ["Optimiser state", memory.optimizer_bytes, VIOLET],
    ["Gradients", memory.gradient_bytes, GREEN], ["Activations", memory.activation_bytes, TEAL],
    ["Inputs, outputs and gaps", memory.other_bytes, GREY], ["Free", free < 10 * device_bytes ? free : 0, EMPTY],
  ], size);
}

// The compiler names the programs of a pipeline's passes after them.
// A box of many has their mean colour, which is paler for their bubbles.
function showPipeline(stages, step_seconds) {
  const BLEND = "#3e938d", paler = share => BLEND + Math.round(255 * share).toString(16).padStart(2, "0");
  const kinds = [["Forward, with the last layers' backward", BLUE], ["Backward", GREEN], ["Other compute", VIOLET], ["Mostly traffic", ORANGE],
                 ["Many passes in one box", BLEND]];
  const kindOf = (name, computes) => name.startsWith("forward") ? 0 : name.startsWith("backward") ? 1 : computes ? 2 : 3;
  const boxes = stages.flatMap((spans, stage) => {
    let to = 0;
    return spans.map(([gap, ns, number, run, computes]) => {
      const from = to + gap, name = run === undefined ? null : plan.programs[number].name;
      const kind = name === null ? 4 : kindOf(name, computes);
      const text = name === null ? `many passes, ${percent(number / ns)} busy` : `${name}, run ${run + 1}`;
      to = from + ns;
      const colour = name === null ? paler(number / ns) : kinds[kind][1];
      return {from, to, kind, colour, text, stage, y: (stage + 0.08) / stages.length, h: 0.84 / stages.length};
    });
  });
  if (!boxes.length) return;
  const section = $("pipeline"), canvas = section.querySelector("canvas"), used = new Set(boxes.map(box => box.kind));
  section.hidden = false;
  canvas.style.height = $("stage-names").style.height = `${stages.length * Math.max(12, Math.min(26, 240 / stages.length))}px`;
  stages.forEach((_, stage) => add($("stage-names"), "span", stage));
  showLegend(section.querySelector(".legend"), [...kinds.filter((_, kind) => used.has(kind)), ["Bubble", EMPTY]]);
  const describe = box => `Stage ${box.stage}: ${box.text}\n${time(box.to - box.from)}, modelled`;
  new TimeView(section.querySelector(".axis"), [{canvas, boxes: () => boxes, describe}]).reset(step_seconds * 1e9, true);
}

function showSearch({considered, candidates}, devices, chosen) {
  $("search").hidden = false;
  $("considered").textContent = `the best of ${count(considered)}. Steps are modelled, and ~ marks a forecast, without a whole compile.`;
  const rows = fill($("candidates"), [
    "Data", "Tensor", "Context", "Expert", "Stages", "Virtual", "Micro-batches", "Shard", "Step", "Memory", "Outcome",
  ], candidates.filter(each => each.options).map(({options: o, step_seconds, device_bytes, compiled, verdict}) => {
    const degrees = [o.tensor_parallel, o.context_parallel, o.expert_parallel, o.pipeline_stages].map(x => x || 1);
    const mark = compiled ? "" : "~";
    return [degrees.reduce((left, x) => left / x, devices), ...degrees, o.virtual_stages || 1, o.micro_batches || 1,
            o.shard || "none", mark + time(step_seconds * 1e9), mark + size(device_bytes), verdict || "chosen"];
  }));
  rows[0]?.classList.add("chosen");
  $("flags").textContent = "--parallel manual " + Object.entries(chosen)
    .filter(([name, value]) => value && (value !== 1 || name === "micro_batches"))
    .map(([name, value]) => value === true ? `--${name}` : `--${name} ${value}`).join(" ");
}

// A refusal is a row of clauses, of which the first sentence says most.
function showRefusal(text) {
  const [, first, rest] = /^(?:fit: )?(.*?)(?:\. |$)(.*)$/s.exec(text), section = $("refusal");
  const clauses = rest ? [first, ...rest.split("; ")] : first.split("; ");
  const capitalised = clauses.map(clause => clause.charAt(0).toUpperCase() + clause.slice(1));
  section.hidden = false;
  section.querySelector("h2").textContent = capitalised.shift();
  for (const clause of capitalised) add(section.querySelector("ul"), "li", clause);
}

document.title = `${$("name").textContent = plan.name}: a plan by ged`;
if (summary) {
  document.querySelector("main").hidden = false;
  $("key").textContent = summary.key;
  for (const warning of summary.warnings) add($("warnings"), "p", `Warning: ${warning}`);
  showHeadline(summary);
  showShares(summary.estimate);
  showPipeline(plan.timeline, summary.estimate.step_seconds);
  if (summary.search) showSearch(summary.search, summary.deployment?.devices ?? 1, summary.estimate.options);
} else {
  showRefusal(plan.refusal);
}
