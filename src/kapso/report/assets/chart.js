// Score against experiments, time or dollars. Each kind of mark is one path, so thousands are quick.

const MARKS = {
  dot: (x, y) => `M${x} ${y}h0`,
  hollow: (x, y) => `M${x - 3} ${y}a3 3 0 1 0 6 0a3 3 0 1 0 -6 0`,
  duplicate: (x, y) => `M${x} ${y - 2.5}v5`,
  failed: (x, y) => `M${x - 3} ${y - 3}l6 6m0 -6l-6 6`,
  invalid: (x, y) => `M${x} ${y - 4}l4 7h-8z`,
  down: (x, y) => `M${x - 3} ${y - 2}l3 3l3 -3`,
  up: (x, y) => `M${x - 3} ${y + 2}l3 -3l3 3`,
};
const UNSCORED = ["duplicate", "failed", "invalid"];
const LABEL_HEIGHT = 32;

/** Where each experiment was last drawn. */
let spots = [];

function drawChart() {
  const priced = campaign.spent.cost_usd > 0;
  Object.assign($("axes").lastElementChild, { disabled: !priced, title: priced ? "" : "No spending is on record" });
  if (!priced && view.axis === "dollars") view.axis = "experiments";
  showSwitch("axes", view.axis);
  const ended = campaign.experiments.filter((each) => each.ended);
  const scored = ended.filter((each) => each.mean != null);
  if (!scored.length) {
    spots = [];
    fill($("legend"));
    return fill($("chart"), empty("Nothing has a score yet."));
  }
  const frame = frameFor(ended, scored);
  spots = ended.map((each) => spotOf(each, frame));
  const records = recordsOf(spots);
  const marks = [...pointMarks(records), ...endMarks(frame)];
  const size = { width: frame.width, height: frame.height };
  const label = `${campaign.verdict.title}. Each score in this chart is also in the list of experiments.`;
  const crowding = `${spots.length > 300 ? "crowded" : ""}.${records.length > 40 ? "many-records" : ""}`;
  fill(
    $("chart"),
    svg(
      `svg.${crowding}`,
      { ...size, role: "img", "aria-label": label },
      axes(frame),
      guides(frame),
      marks.map(({ kind, d }) => d && svg(`path.${kind}`, { d })),
      bestLine(records, frame),
      spots.filter((spot) => spot.each.id === view.selected).map(({ x, y }) => svg("circle.ring", { cx: x, cy: y, r: 8 })),
    ),
  );
  fill($("better"), `${campaign.objective.metric}, ${sign() > 0 ? "higher" : "lower"} is better${frame.log ? ", log scale" : ""}`);
  fill($("legend"), marks.filter(({ d }) => d).map(legendEntry));
}

function frameFor(ended, scored) {
  const { clientWidth: width, clientHeight: height } = $("chart");
  const { low, high, log } = scoreRange(scored);
  const yTicks = log ? logTicks(low, high) : ticks(low, high, 6);
  const widest = (values) => Math.max(...values.map((value) => value.length));
  const left = 22 + 6.5 * widest(yTicks.map((tick) => number(tick, 10)));
  const right = width - 34 - Math.max(46, 8 * widest(references().map(({ value }) => score(value))));
  const [top, strip] = [22, height - 40];
  const bottom = strip - (ended.some((each) => each.mean == null) ? 22 : -4);
  const now = { ...campaign.spent, dollars: campaign.spent.cost_usd }[view.axis];
  const last = ended.reduce((most, each) => Math.max(most, each.ended[view.axis]), now) || 1;
  const bend = log ? Math.log : (value) => value;
  const x = (value) => Math.round(10 * (left + 6 + (value / last) * (right - left - 6))) / 10;
  const y = (value) => {
    const share = (bend(Math.min(high, Math.max(low, value))) - bend(low)) / (bend(high) - bend(low));
    return Math.round(10 * (bottom - share * (bottom - top))) / 10;
  };
  return { width, height, left, right, top, bottom, strip, low, high, log, last, yTicks, x, y };
}

/** The verdict's scores, unless the machine drifted so far that they would contradict the marks. */
function plottedVerdict() {
  const { verdict } = campaign;
  const [start, best] = [0, campaign.best].map((id) => byId.get(id).mean);
  const drifted = campaign.noise === "noisy" && Math.abs(verdict.baseline_score - start) > Math.abs(best - start) / 2;
  return drifted ? { ...verdict, baseline_score: start, final_score: best, score_interval: null, final: false } : verdict;
}

/** Room for every best score. Far-off scores go to the edge, or they would flatten the rest. */
function scoreRange(scored) {
  const { final_score, baseline_score, score_interval } = plottedVerdict();
  const all = scored.map((each) => each.mean).sort((a, b) => a - b);
  const core = [...campaign.champions.map((id) => byId.get(id).mean), final_score, baseline_score, ...(score_interval ?? [])];
  const known = core.filter((value) => value != null);
  let [low, high] = known.length ? [Math.min(...known), Math.max(...known)] : [all[0], all.at(-1)];
  const log = low > 0 && high / low > 30;
  const [bend, unbend] = log ? [Math.log, Math.exp] : [Number, Number];
  [low, high] = [bend(low), bend(high)];
  const span = high - low || all[Math.floor(0.9 * all.length)] - all[Math.floor(0.1 * all.length)];
  const near = (value, reach) => value >= low - reach * span && value <= high + reach * span;
  const target = bend(campaign.objective.target ?? NaN);
  const others = all.map(bend).filter((value) => near(value, high > low ? 0.5 : 1));
  const shown = [low, high, ...others.slice(0, 1), ...others.slice(-1), ...(near(target, 2) ? [target] : [])];
  [low, high] = [Math.min(...shown), Math.max(...shown)];
  const margin = 0.06 * (high - low || Math.abs(high) || 1);
  return { low: unbend(low - margin), high: unbend(high + margin), log };
}

function ticks(low, high, most, least = 0) {
  const rough = (high - low) / most;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(least, power * [1, 2, 5, 10].find((factor) => factor * power >= 0.8 * rough));
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

function logTicks(low, high) {
  const powers = ticks(Math.log10(low), Math.log10(high), 5, 1).map((power) => 10 ** power);
  const finer = powers.length < 3 ? [powers[0] * 0.3, ...powers.flatMap((tick) => [tick, 3 * tick])] : powers;
  return finer.filter((tick) => tick >= low && tick <= high);
}

function spotOf(each, frame) {
  const x = frame.x(each.ended[view.axis]);
  if (each.mean == null) return { each, x, y: frame.strip, mark: each.status };
  const beyond = each.mean > frame.high ? "up" : each.mean < frame.low ? "down" : null;
  return { each, x, y: frame.y(each.mean), mark: beyond ?? (each.feasible ? "dot" : "hollow") };
}

function recordsOf(all) {
  const drawn = new Map(all.filter((spot) => spot.each.mean != null).map((spot) => [spot.each.id, spot]));
  return campaign.champions.map((id) => drawn.get(id)).filter(Boolean);
}

function axes(frame) {
  const { left, right, height, last, x, y } = frame;
  const [size, unit] = view.axis !== "seconds" ? [1, ""] : last > 7200 ? [3600, " h"] : last > 150 ? [60, " min"] : [1, " s"];
  const xTicks = ticks(0, last / size, Math.max(2, (right - left) / 80), view.axis === "experiments" ? 1 : 0);
  const xLabel = (tick) => (view.axis === "dollars" ? dollars(tick) : number(tick) + unit);
  return [
    svg("path.grid", { d: frame.yTicks.map((tick) => `M${left} ${y(tick)}H${right}`).join("") }),
    frame.yTicks.map((tick) => svg("text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, number(tick, 10))),
    xTicks.map((tick) => svg("text", { x: x(tick * size), y: height - 14, "text-anchor": "middle" }, xLabel(tick))),
  ];
}

function references() {
  const { final, final_score, baseline_score, improved } = plottedVerdict();
  const tone = improved === false ? "" : "lead";
  return [
    { name: "baseline", value: baseline_score, line: "baseline" },
    { name: "target", value: campaign.objective.target, line: "target" },
    { name: final ? "delivered" : "best", value: campaign.best ? final_score : null, tone },
  ].filter(({ value }) => value != null);
}

/** The baseline, the target and the hints, and labels at the right that keep clear of each other. */
function guides({ left, right, top, bottom, low, high, x, y }) {
  const lines = references().sort((a, b) => b.value - a.value);
  const places = lines.map(({ value }) => y(value));
  places.forEach((place, i) => (places[i] = Math.max(place, i ? places[i - 1] + LABEL_HEIGHT : 0)));
  places.forEach((place, i) => (places[i] = Math.min(place, bottom + 10 - (places.length - 1 - i) * LABEL_HEIGHT)));
  return [
    lines.map(({ name, value, line, tone = "" }, i) => [
      line && value >= low && value <= high && svg(`path.${line}`, { d: `M${left} ${y(value)}H${right}` }),
      svg(`text.label.${tone}`, { x: right + 24, y: places[i] - 1 }, line === "target" ? number(value) : score(value)),
      svg("text", { x: right + 24, y: places[i] + 13 }, name + (value > high ? " ↑" : value < low ? " ↓" : "")),
    ]),
    campaign.hints.slice(-20).map(({ given }) => [
      svg("path.hint", { d: `M${x(given[view.axis])} ${top - 4}V${bottom}` }),
      svg("text", { x: x(given[view.axis]), y: top - 10, "text-anchor": "middle" }, "hint"),
    ]),
  ];
}

function bestLine(records, { right, y }) {
  if (!records.length) return null;
  const [first] = records;
  let reached = first.x;
  // After a veto an earlier experiment takes the lead, but time does not run backwards.
  const steps = records.map((spot) => `H${(reached = Math.max(reached, spot.x))}V${spot.y}`);
  const line = `M${first.x} ${first.y}${steps.join("")}H${right}`;
  const [from, to] = [y(records.at(-1).each.mean), first.y];
  const fade = { id: "fade", gradientUnits: "userSpaceOnUse", x1: 0, x2: 0, y1: from, y2: to };
  return [
    svg("linearGradient", fade, svg("stop", { offset: 0, "stop-opacity": 0.17 }), svg("stop", { offset: 1, "stop-opacity": 0.015 })),
    svg("path.area", { d: `${line}V${first.y}z` }),
    svg("path.best", { d: line }),
  ];
}

function pointMarks(records) {
  const leading = new Set(records);
  const others = spots.filter((spot) => !leading.has(spot));
  const where = (test) => others.filter(test).map(({ mark, x, y }) => MARKS[mark](x, y)).join("");
  return [
    { kind: "dots", name: "Scored", icon: "dot", d: where(({ mark }) => mark === "dot") },
    { kind: "records", name: "Best so far", icon: "dot", d: records.map(({ x, y }) => MARKS.dot(x, y)).join("") },
    { kind: "beyond", name: "Breaks a constraint", icon: "hollow", d: where(({ mark }) => mark === "hollow") },
    { kind: "beyond", name: "Off the scale", icon: sign() > 0 ? "down" : "up", d: where(({ mark }) => mark === "up" || mark === "down") },
    ...UNSCORED.map((status) => ({ kind: `unscored.${status}`, name: capital(status), icon: status, d: where(({ each }) => each.status === status) })),
  ];
}

function endMarks({ right, y }) {
  const [low, high] = plottedVerdict().score_interval ?? [];
  const whisker = (x, from, to) => `M${x - 3} ${from}h6m-3 0V${to}m-3 0h6`;
  if (low === high) return [];
  return [{ kind: "interval", name: "95% interval", sample: whisker(7, 2, 12), d: whisker(right + 13, y(low), y(high)) }];
}

function legendEntry({ kind, name, icon, sample }) {
  return h("li", svg("svg", { width: 14, height: 14, "aria-hidden": true }, svg(`path.${kind}`, { d: sample ?? MARKS[icon](7, 7) })), name);
}

function spotNear(event) {
  const box = $("chart").getBoundingClientRect();
  const away = ({ x, y }) => Math.hypot(event.clientX - box.left - x, event.clientY - box.top - y);
  return spots.filter((spot) => away(spot) < 24).sort((a, b) => away(a) - away(b))[0];
}

function showTip(spot) {
  const tip = $("tip");
  tip.hidden = !spot;
  $("chart").classList.toggle("pointing", Boolean(spot));
  if (!spot) return;
  const { each, x, y } = spot;
  const head = h(`p.${toneOf(each)}`, h("b", capital(nameOf(each.id))), h("b.toned", outcomeOf(each)));
  fill(tip, head, h("p.faint", ideaOf(each)));
  const { clientWidth: width, clientHeight: height } = $("chart");
  tip.style.left = `${Math.max(0, Math.min(width - tip.offsetWidth, x - tip.offsetWidth / 2))}px`;
  tip.style.top = `${y > height / 2 ? y - tip.offsetHeight - 14 : y + 14}px`;
}

function wireChart() {
  wireSwitch("axes", "axis", drawChart);
  $("chart").onpointermove = (event) => showTip(spotNear(event));
  $("chart").onpointerleave = () => showTip(null);
  $("chart").onclick = (event) => goTo(spotNear(event)?.each.id);
  new ResizeObserver(drawChart).observe($("chart"));
}
