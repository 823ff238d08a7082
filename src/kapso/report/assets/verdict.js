// The top of the page. What is unknown is not 0, and what is unconfirmed is not an improvement.

const STATES = {
  running: ["busy", "Running"],
  stalled: ["warn", "Stalled"],
  waiting: ["warn", "Waiting"],
  dead: ["bad", "Dead"],
  failed: ["bad", "Failed"],
  stopped: ["neutral", "Stopped"],
  done: ["neutral", "Finished"],
};

function drawVerdict() {
  const { verdict } = campaign;
  const [tone, finding] = findingOf(verdict);
  const [before, after] = verdict.change ? verdict.title.split(verdict.change) : [verdict.title];
  document.title = `${verdict.title} · Kapso`;
  fill($("name"), campaign.name);
  const isStopped = campaign.state === "done" && campaign.stopped_reason === "interrupted";
  showState(...STATES[isStopped ? "stopped" : campaign.state]);
  fill(
    $("verdict"),
    h("p.goal", campaign.goal.trim()),
    h(`h1.${tone}`, before, after != null && h("em", verdict.change)),
    h("p.finding", pill(tone, finding), targetPill(), caveatPills(), verdict.note),
  );
  fill($("alerts"), alerts());
  fill($("figures"), scoreFigure(), holdoutFigure(), searchFigure(), costFigure());
}

function showState(tone, words) {
  $("state").className = `pill ${tone}`;
  fill($("state"), words);
}

function findingOf({ improved, final }) {
  if (improved == null) return ["warn", final ? "Not confirmed" : "Not confirmed yet"];
  return improved ? ["good", "Confirmed"] : ["neutral", "Not improved"];
}

function targetPill() {
  const { objective, verdict } = campaign;
  if (objective?.target == null) return null;
  const target = `Target ${number(objective.target)}`;
  if (!verdict.final) return pill("neutral", target);
  return verdict.succeeded ? pill("good", `${target} met`) : pill("bad", `${target} missed`);
}

function caveatPills() {
  const [start, best] = [byId.get(0), byId.get(campaign.best)];
  return [
    start.mean != null && !start.feasible && best.feasible && pill("good", "Now keeps the constraints"),
    campaign.setup.model_judged && pill("warn", "Judged by a model"),
  ];
}

function alerts() {
  const alert = (tone, head, text, command) =>
    h(`p.alert.${tone}`, h("b", head), " ", text, command && h("code", command));
  const resume = "kapso evolve --resume -o CAMPAIGN";
  const working = Object.entries(campaign.workers).map(([name, what]) => `${capital(name)}: ${what}`);
  const breaks = campaign.verdict.final && campaign.verdict.final_score != null && byId.get(campaign.best).feasible === false;
  return [
    campaign.state === "dead" && alert("bad", "The campaign's process is gone.", "What it had finished is kept.", resume),
    campaign.state === "failed" && alert("bad", "The campaign failed.", campaign.stop_detail, resume),
    campaign.state === "running" && alert("busy", `${capital(campaign.phase)}.`, working.join(" · ")),
    breaks && alert("bad", "The delivered code does not keep the constraints:", campaign.objective.words),
    campaign.requests.map((request) =>
      alert("warn", `Experiment ${request.experiment} needs ${request.key}.`, request.fix, `kapso inbox reply CAMPAIGN ${request.id} [NOTE]`),
    ),
  ];
}

function figure(label, value, aside, detail, known = true) {
  const shown = h(`dd.value.${known ? "" : "faint"}`, value, " ", aside && h("small", aside));
  return h("div", h("dt", label), shown, h("dd", detail));
}

function scoreFigure() {
  const { final, final_score: after, baseline_score: before, score_interval: ends } = campaign.verdict;
  const label = final ? "Delivered score" : "Best score so far";
  if (byId.get(0).status === "unfinished") return figure(label, "None", "", "The baseline is not measured yet", false);
  const from = !campaign.best ? "the baseline" : before == null ? "from a baseline that failed" : `from ${score(before)}`;
  let spread = "No interval is known";
  if (ends) spread = ends[0] === ends[1] ? "The same in every run" : `95% interval ${ends.map(score).join(" to ")}`;
  return figure(label, after == null ? "None" : score(after), from, spread, after != null);
}

function holdoutFigure() {
  const { final, holdout_score: after, holdout_baseline_score: before, holdout_change: change } = campaign.verdict;
  if (!campaign.setup.holdout) return figure("Holdout", "None", "", "Not checked on unseen data", false);
  if (!final) return figure("Holdout", "Pending", "", "It runs at the end", false);
  if (after == null) return figure("Holdout", "No score", "", "It failed, or did not run", false);
  const from = campaign.best && before != null && `from ${score(before)}`;
  return figure("Holdout", score(after), from, change ? `${change} on held-out data` : "On held-out data");
}

function searchFigure() {
  const { spent, limits } = campaign;
  const detail = `${count(spent.evaluations, "evaluation")} in ${duration(spent.seconds)}`;
  return figure("Experiments", number(spent.experiments), limits.experiments && `of ${number(limits.experiments)}`, detail);
}

function costFigure() {
  const { cost_usd: cost, model_calls: calls, input_tokens: read, output_tokens: written } = campaign.spent;
  const tokens = (read + written).toLocaleString("en", { notation: "compact" });
  const unused = cost == null ? "The agent does not report it" : "No model calls";
  const detail = calls ? `${count(calls, "model call")}, ${tokens} tokens` : unused;
  const limit = campaign.limits.dollars && `of ${dollars(campaign.limits.dollars)}`;
  return figure("Cost", cost == null ? "Unknown" : dollars(cost), limit, detail, cost != null);
}
