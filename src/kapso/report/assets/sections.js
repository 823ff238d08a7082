// What carried the gain, what was rejected, and what reached the campaign from outside.

const MOST_STEPS = 5;
const MOST_ENTRIES = 7;
const NOISE_NOTES = {
  noisy: "The evaluator is noisy, so these shares are estimates.",
  unknown: "Each score is from one run, so noise is not ruled out.",
};

function drawSections() {
  fill($("gains"), gainElements());
  fill($("rejected"), rejectedElements());
  fill($("guidance"), guidanceElements());
  const { setup, verdict, objective } = campaign;
  const day = new Date(1000 * campaign.started).toLocaleString("en", { dateStyle: "medium", timeStyle: "short" });
  const facts = [
    objective && capital(objective.words),
    setup.agent && `Agent: ${[setup.agent, setup.model].filter(Boolean).join(" on ")}`,
    setup.evaluator && `Evaluator: ${setup.evaluator}`,
    verdict.audit && `Audit: ${verdict.audit}`,
    `Started ${day}`,
    campaign.stopped_reason && `Stopped: ${campaign.stop_detail || campaign.stopped_reason}`,
  ];
  fill($("setup"), facts.filter(Boolean).join(" · "));
}

function gainElements() {
  const { gains, verdict } = campaign;
  if (!gains.length) return empty(verdict.final ? "No change was kept: the baseline is delivered." : "Nothing has beaten the baseline so far.");
  const size = (step) => (step.gain == null ? Number.MAX_VALUE : Math.abs(step.gain));
  const largest = gains.toSorted((a, b) => size(b) - size(a));
  const rest = largest.splice(MOST_STEPS - (gains.length > MOST_STEPS));
  const scale = Math.max(...largest.map((step) => Math.abs(step.share)));
  const restShare = rest.reduce((sum, step) => sum + step.share, 0);
  const doubt = { false: "The gain did not hold.", null: "The gain is not confirmed." }[verdict.improved];
  const caveat = [doubt, "Each change is measured on top of those before it.", NOISE_NOTES[campaign.noise]];
  return [
    h(
      "ol",
      largest.map((step) => h("li", stepElement(step, scale))),
      rest.length && h("li.step", h("span.faint", count(rest.length, "smaller change")), h("span.faint", restShare && percent(restShare))),
    ),
    h("p.caveat", caveat.filter(Boolean).join(" ")),
  ];
}

const percent = (share) => (Math.abs(share) < 0.005 && share ? "<1%" : `${Math.round(100 * share)}%`.replace("-", "−"));

function stepElement({ experiments, before, after, gain, share, within_noise: unclear }, scale) {
  const idea = ideaOf(byId.get(experiments[0]));
  const tone = unclear || campaign.verdict.improved === false ? "neutral" : gain < 0 ? "bad" : "good";
  const names = [...new Set([experiments[0], experiments.at(-1)])].map(nameOf).join(", repaired in ");
  const scores = before == null ? `first score: ${score(after)}` : `${score(before)} → ${score(after)}`;
  return h(
    `button.step.${tone}`,
    { "data-go": experiments[0], title: idea },
    h("span.idea", idea),
    h("b.number", share != null && percent(share)),
    share != null && h("span.meter", h("span", { style: { width: `${Math.abs((100 * share) / scale)}%` } })),
    h("span.under", h("span", names, unclear && " · within the noise"), h("span.number", scores)),
  );
}

function rejectedElements() {
  const groups = new Map();
  for (const each of campaign.experiments.toSorted((a, b) => a.id - b.id)) {
    const why = each.id && !trunk.has(each.id) && rejection(each);
    if (!why) continue;
    const key = each.status + why.replace(/[-\d.]*\d/g, "N");
    if (!groups.has(key)) groups.set(key, { status: each.status, why, ids: [] });
    groups.get(key).ids.push(each.id);
    groups.get(key).varies ||= groups.get(key).why !== why;
  }
  const cheatsFirst = (a, b) => (b.status === "invalid") - (a.status === "invalid") || b.ids.length - a.ids.length;
  const entries = [...groups.values()].sort(cheatsFirst);
  return entries.length ? folded(entries, "reason", rejectedEntry) : empty("Nothing was rejected.");
}

function rejectedEntry({ status, why, varies, ids }) {
  const words = varies ? `As in ${nameOf(ids[0])}: ${why}` : capital(why);
  const shown = words.length > 300 ? `${words.slice(0, 300)}…` : words;
  return h("div.entry.counted", pill(status, `${number(ids.length)} ${status}`), h("p", shown), h("p.chips", links(ids)));
}

function guidanceElements() {
  const { hints, references: used } = campaign;
  if (!hints.length && !used.length) return empty("No hint, lesson or wiki page reached an experiment.");
  const hint = ({ text, given }) => h("div.entry", h("p.chips", `Your hint, after ${count(given.experiments, "experiment")}`), h("p", text));
  return [folded(hints, "hint", hint), folded(used, "source", referenceEntry)];
}

function referenceEntry(source) {
  const uses = [["Used by", source.used], ["Opened by", source.opened]].filter(([, ids]) => ids.length);
  const shown = source.shown.length && ` · offered to ${count(source.shown.length, "experiment")}`;
  return h(
    "div.entry",
    h("p.chips", `${source.kind === "card" ? "Lesson" : "Wiki page"} ${source.id}${shown || ""}`),
    h("p", source.title),
    uses.map(([how, ids]) => h("p.chips", how, links(ids, 8))),
  );
}

/** The first few items, with more behind a fold. */
function folded(items, noun, draw) {
  const rest = items.slice(MOST_ENTRIES);
  const unlisted = rest.length > 100 && empty(`${number(rest.length - 100)} more are not listed.`);
  const state = { open: view.unfolded[noun] ? "" : null, ontoggle: ({ target }) => (view.unfolded[noun] = target.open) };
  const fold = rest.length && h("details", state, h("summary", count(rest.length, `more ${noun}`)), rest.slice(0, 100).map(draw), unlisted);
  return [items.slice(0, MOST_ENTRIES).map(draw), fold];
}
