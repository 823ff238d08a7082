// The selected experiment: its idea and figures, then its diff, diagnostics or transcript.

const TABS = { diff: "Diff", whole_diff: "Since baseline", diagnostics: "Diagnostics", transcript: "Transcript" };
const RELATIONS = { debug: "repairs", tune: "tunes", merge: "merges", prune: "prunes", explore: "departs from" };
const MOST_METRICS = 8;

/** What the panel holds, so that an update redraws it only when that changes. */
let panel = {};

function drawInspector() {
  const each = byId.get(view.selected);
  const origin = each.id && [h("span", `Experiment ${each.id} ${RELATIONS[each.operator] ?? "builds on"}`), link(each.parent), each.merged != null && ["with", link(each.merged)]];
  const why = rejection(each);
  fill(
    $("about"),
    h("p.chips", standingPill(each), origin || "Baseline"),
    h("h3", ideaOf(each)),
    why && h(`p.alert.${each.status}`, capital(why)),
    h("dl.facts", factsOf(each).map(([name, value]) => h("div", h("dt", name), h("dd", value)))),
  );
  const names = tabsOf(each);
  const tab = names.includes(view.tab) ? view.tab : names[0];
  const tabButton = (name) =>
    h("button", { role: "tab", id: `tab-${name}`, value: name, "aria-selected": name === tab, tabindex: name === tab ? 0 : -1 }, TABS[name]);
  fill($("tabs"), names.map(tabButton));
  $("panel").setAttribute("aria-labelledby", `tab-${tab}`);
  drawPanel(each, tab);
}

function tabsOf(each) {
  if (!each.id) return ["diagnostics"];
  return Object.keys(TABS).filter((name) => name !== "whole_diff" || (each.id === campaign.best && each.parent));
}

function standingPill(each) {
  if (each.id === campaign.best && each.mean != null) return pill("good", campaign.verdict.final ? "Delivered" : "Best so far");
  if (each.id && toneOf(each) === "lead") return pill("good", "Led to the best");
  return pill(each.status, capital(statusOf(each)));
}

/** Why an experiment is no part of the result; null if it is one, or has not ended. */
function rejection(each) {
  if (each.mean == null) return each.reason;
  if (trunk.has(each.id)) return null;
  if (each.reason) return each.reason;
  if (!each.feasible) return "it breaks a constraint";
  const place = campaign.champions.indexOf(each.id);
  if (place < 0) return "it did not beat the best of its time";
  const later = place > campaign.champions.indexOf(campaign.best);
  return later ? "it led, but did not hold up in the closing runs" : "it led until a better one came";
}

function factsOf(each) {
  const { metric } = campaign.objective ?? {};
  const before = byId.get(each.parent)?.mean;
  const step = each.mean - before;
  const others = Object.entries(each.metrics ?? {}).filter(([name]) => name !== metric && !name.startsWith("unchanged_"));
  return [
    each.mean != null && [campaign.noise === "noisy" ? `${metric}, ${each.runs > 1 ? "mean of " : ""}${count(each.runs, "run")}` : metric, score(each.mean)],
    each.mean != null && before != null && [`against ${nameOf(each.parent)}`, signed(step)],
    ...others.slice(0, MOST_METRICS).map(([name, value]) => [name, number(value)]),
    each.agent && ["agent", each.agent],
    each.seconds && ["took", duration(each.seconds)],
    each.cost_usd && ["cost", dollars(each.cost_usd)],
  ].filter(Boolean);
}

const signed = (value) => (value < 0 ? "−" : value > 0 ? "+" : "") + number(Math.abs(value), campaign.noise === "noisy" ? 2 : 4);

async function drawPanel(each, tab) {
  const wanted = `${each.id} ${tab}`;
  const settled = `${wanted} ${each.status}`;
  if (panel.settled === settled) return;
  panel.wanted = wanted;
  if (panel.shown !== wanted) {
    panel.settled = null;
    fill($("panel"));
  }
  const details = campaign.details?.[each.id] ?? (await fetchJson(`${each.id}.json`));
  if (panel.wanted !== wanted) return;
  fill($("panel"), details ? PANELS[tab](details[tab], each) : empty("The server does not answer."));
  if (panel.shown !== wanted) $("panel").scrollTop = 0;
  panel = { wanted, shown: wanted, settled: details && each.status !== "unfinished" && settled };
}

const PANELS = {
  diff: diffElements,
  whole_diff: diffElements,
  diagnostics: ({ text, cut }) => [
    text.trim() ? h("pre", text) : empty("The evaluator left no diagnostics."),
    cut && empty("The middle of this output is cut."),
  ],
  transcript: ({ turns, cut, file }) => [
    turns.map(({ kind, text }) => [h("p.turn", kind), h("pre", text)]),
    cut ? empty(`Parts are cut. The whole transcript is in the campaign's ${file}.`) : !turns.length && empty("This agent left no transcript."),
  ],
};

function wireInspector() {
  const open = (button) => {
    if (button?.role !== "tab") return;
    view.tab = button.value;
    drawInspector();
    $(button.id).focus();
  };
  $("tabs").onclick = (event) => open(event.target);
  $("tabs").onkeydown = ({ key, target }) =>
    open({ ArrowRight: target.nextElementSibling, ArrowLeft: target.previousElementSibling }[key]);
}
