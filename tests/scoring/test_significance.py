import itertools
import random

import pytest

from kapso.journal.objective import Constraint, Objective
from kapso.journal.records import Evaluation, Measurement
from kapso.scoring.stats import t_quantile
from tests.support.simulation import NOISES, Campaign, simulate

pytestmark = pytest.mark.anyio

LIMITED = Objective(
    metric="loss",
    direction="minimize",
    constraints=(Constraint(metric="memory", operator="<", bound=10),),
)
TIME = Objective(metric="seconds", direction="minimize")
AIMED = Objective(metric="loss", direction="minimize", target=90)


def scripted(*scripts):
    """Each experiment gives its script's results in turn, and then the last one for ever."""
    runs = [itertools.chain(script, itertools.repeat(script[-1])) for script in scripts]
    return lambda experiment: next(runs[experiment])


def noisy(*truths, lucky=None):
    """`lucky` overrides each experiment's first results."""
    rng, luck = random.Random(1), {e: list(results) for e, results in (lucky or {}).items()}
    return lambda e: luck[e].pop(0) if luck.get(e) else truths[e] + rng.gauss(0, 1)


def order(campaign, purpose):
    return [e.experiment for e in campaign.history.evaluations if e.purpose == purpose]


async def test_a_deterministic_evaluator_pays_four_runs_in_all():
    campaign = Campaign(lambda experiment: 100.0 - experiment % 20)
    verdict = await campaign.run(30)
    assert (verdict.winner, verdict.improved, verdict.score_interval) == (19, True, (81, 81))
    assert (verdict.baseline_score, verdict.final_score, campaign.extra_runs) == (100, 81, 4)


async def test_jitter_is_neither_noise_nor_a_gain():
    campaign = Campaign(scripted([1.0, 1 + 1e-9], [1 - 2e-9]))
    verdict = await campaign.run(1)
    assert (verdict.winner, verdict.improved, campaign.extra_runs) == (0, False, 2)


async def test_trials_and_holdout_runs_are_no_sign_of_noise():
    campaign = Campaign(scripted([5.0], [4.0]))
    for purpose in ("trial", "holdout"):
        other = Measurement(score=9, metrics={"loss": 9})
        campaign.history.add_evaluation(
            Evaluation(experiment=1, purpose=purpose, measurement=other)
        )
    assert (await campaign.run(1)).score_interval == (4, 4)


async def test_a_lucky_winner_over_a_deterministic_baseline_falls_back():
    luck = noisy(100, 100, 101, lucky={2: [90.0]})
    campaign = Campaign(lambda e: luck(e) if e == 2 else 100.0 - e)
    verdict = await campaign.run(2)
    assert campaign.history.best == 2
    assert (verdict.winner, verdict.improved, verdict.score_interval) == (1, True, (99, 99))


async def test_coarse_scores_that_repeat_by_chance_rarely_mislead():
    rng = random.Random(0)
    verdicts = [await Campaign(lambda _: float(rng.random() < 0.6)).run(10) for _ in range(200)]
    assert sum(verdict.improved is True for verdict in verdicts) <= 12


async def test_pairs_alternate_and_a_hopeless_challenger_takes_one():
    campaign = Campaign(noisy(100, 120, 90))
    await campaign.search(2)
    assert order(campaign, "duel")[3:11] == [1, 0, 2, 0, 0, 2, 2, 0]
    assert campaign.history.leaders == [0, 2]


async def test_the_final_score_comes_from_runs_that_chose_nothing():
    campaign = Campaign(noisy(100, 90, lucky={1: [50.0, 80.0, 80.0]}))
    verdict = await campaign.run(1)
    low, high = verdict.score_interval
    assert verdict.improved
    assert verdict.final_score == pytest.approx(90, abs=1)
    assert low < 90 < high


@pytest.mark.parametrize("relapse", [None, {"loss": 1, "memory": 11}, {"loss": 1}])
@pytest.mark.parametrize("second_baseline", [5, 5.1])
async def test_a_candidate_that_slips_on_a_repeat_does_not_win(relapse, second_baseline):
    baseline = [{"loss": loss, "memory": 1} for loss in (5, second_baseline)]
    campaign = Campaign(scripted(baseline, [{"loss": 1, "memory": 1}, relapse]), LIMITED)
    verdict = await campaign.run(1)
    assert (verdict.winner, verdict.improved) == (0, False)


async def test_any_valid_score_beats_a_failed_baseline():
    verdict = await Campaign(scripted([None], [None], [1e9])).run(2)
    assert (verdict.winner, verdict.baseline_score, verdict.improved) == (2, None, True)
    verdict = await Campaign(scripted([None], [None])).run(1)
    assert (verdict.winner, verdict.final_score, verdict.improved) == (0, None, False)


async def test_a_feasible_candidate_beats_a_better_score_that_is_not():
    loss = noisy(1, 50, 0)
    campaign = Campaign(lambda e: {"loss": loss(e), "memory": 5 if e == 1 else 20}, LIMITED)
    verdict = await campaign.run(2)
    assert (verdict.winner, verdict.improved) == (1, True)


@pytest.mark.parametrize(("truth", "reached"), [(85, True), (91, False)])
async def test_a_lucky_run_does_not_reach_the_target(truth, reached):
    campaign = Campaign(noisy(100, truth, lucky={1: [80.0, 85.0, 85.0]}), AIMED)
    await campaign.search(1)
    assert await campaign.significance.target_reached() is reached


async def test_reaching_a_target_adds_no_runs_when_deterministic():
    campaign = Campaign(scripted([100.0], [90.0]), AIMED)
    await campaign.search(1)
    assert await campaign.significance.target_reached()
    assert (await campaign.significance.confirm()).improved
    assert campaign.extra_runs == 4


async def test_a_slow_evaluator_repeats_only_the_finalist():
    campaign = Campaign(noisy(100, 90, 80, 70), seconds=600)
    await campaign.search(3)
    assert campaign.extra_runs == 0
    reserve = campaign.reserve()
    verdict = await campaign.significance.confirm()
    assert (verdict.winner, verdict.improved) == (3, True)
    assert order(campaign, "confirm") == [3, 0, 0, 3, 3, 0]
    assert campaign.extra_runs <= reserve


async def test_an_unconfirmed_gain_is_confirmed_after_a_resume_and_only_once():
    campaign = Campaign(noisy(100, 90))
    await campaign.search(1)
    campaign.budget = 0
    stopped = await campaign.significance.confirm()
    assert (stopped.winner, stopped.improved, stopped.score_interval) == (1, None, None)
    campaign.budget = 1000
    resumed = await campaign.significance.confirm()
    runs = campaign.extra_runs
    assert resumed.improved
    assert (await campaign.significance.confirm(), campaign.extra_runs) == (resumed, runs)


@pytest.mark.parametrize("budget", [2, 3, 5, 8, 20])
async def test_small_budgets_still_buy_experiments(budget):
    steady = await Campaign(lambda e: 100.0 - e, budget=budget).run(50)
    assert steady.winner >= max(1, budget - 5)
    assert steady.improved is (True if budget >= 5 else None)
    rough = await Campaign(noisy(*range(1000, 0, -10)), budget=budget).run(50)
    assert rough.winner >= max(1, budget // 4)


@pytest.mark.parametrize("noise", NOISES)
async def test_error_rates(noise):
    null, real = [await simulate(noise, 10, gain, campaigns=100) for gain in (0, 3)]
    assert null.improved <= 0.05
    assert real.delivered >= 0.95
    assert min(null.covered, real.covered) >= 0.9


def timed(*truths, noise=0.03, seed=0, stretch=lambda run: 1):
    """Times with relative noise, on a machine whose slowness in each run is `stretch`."""
    rng, runs = random.Random(seed), itertools.count()
    return lambda e: truths[e] * rng.lognormvariate(0, noise) * stretch(next(runs))


@pytest.mark.parametrize(
    "stretch",
    [
        pytest.param(lambda run: 11 if run == 0 else 1, id="a slow first run"),
        pytest.param(lambda run: 5 if run == 4 else 1, id="a stall in the experiment's first run"),
        pytest.param(lambda run: 5 if run == 5 else 1, id="a stall in its first pair"),
        pytest.param(lambda run: 7 if run > 3 else 1, id="a machine that has become busy"),
        pytest.param(lambda run: 1.02**run, id="drift"),
        pytest.param(lambda run: 4 if run % 13 == 6 else 1, id="frequent stalls"),
    ],
)
async def test_a_gain_in_time_survives(stretch):
    for seed in range(10):
        verdict = await Campaign(timed(1, 0.7, seed=seed, stretch=stretch), TIME).run(1)
        assert verdict.improved
        assert verdict.changes["seconds"].ratio == pytest.approx(0.7, rel=0.12)


@pytest.mark.parametrize(
    ("truth", "slowdown", "reached"), [(1 / 80, 7, True), (1 / 10, 1 / 7, False)]
)
async def test_a_relative_target_is_judged_on_pairs(truth, slowdown, reached):
    objective = TIME.model_copy(update={"target": 1 / 20, "relative_to": 1})
    campaign = Campaign(timed(1, truth, stretch=lambda run: slowdown if run > 3 else 1), objective)
    await campaign.search(1)
    assert await campaign.significance.target_reached() is reached


@pytest.mark.parametrize(("slowdown", "least", "most"), [(1, 38, 40), (1.3, 0, 0)])
async def test_a_noisy_constraint_is_judged_on_pairs(slowdown, least, most):
    rule = Constraint(metric="seconds", operator="<=", bound=1.1, relative_to=1)
    objective = Objective(metric="memory", direction="minimize", constraints=(rule,))
    won = 0
    for seed in range(40):
        seconds = timed(1, slowdown, noise=0.15, seed=seed)
        campaign = Campaign(
            lambda e, s=seconds: {"memory": 100 - 50 * e, "seconds": s(e)}, objective
        )
        won += (await campaign.run(1)).improved is True
    assert least <= won <= most


async def test_a_gain_that_breaks_a_constraint_further_is_worse():
    objective = TIME.model_copy(update={"constraints": LIMITED.constraints})
    seconds, memory = timed(1, 0.5), timed(20, 40)
    campaign = Campaign(lambda e: {"seconds": seconds(e), "memory": memory(e)}, objective)
    await campaign.search(1)
    found = await campaign.significance.compare(1)
    assert (campaign.history.best, found.broken) == (
        0,
        ["it breaks memory < 10 by more than before"],
    )


async def test_a_huge_gain_takes_three_pairs():
    campaign = Campaign(timed(1, 0.02, noise=0.1), TIME)
    assert (await campaign.run(1)).improved
    assert (len(order(campaign, "confirm")), order(campaign, "estimate")) == (6, [])


@pytest.mark.parametrize(("noise", "improved"), [(0.002, False), (0.3, None)])
async def test_equal_code_is_not_better_only_if_the_noise_allows_saying_so(noise, improved):
    verdict = await Campaign(timed(1, 1, noise=noise), TIME).run(1)
    assert (verdict.winner, verdict.improved) == (0, improved)


async def test_a_slow_timing_is_ranked_on_a_pair():
    campaign = Campaign(timed(1, 0.7, stretch=lambda run: 2 if run else 1), TIME, seconds=600)
    await campaign.search(1)
    assert (campaign.history.best, campaign.extra_runs) == (1, 1)


async def test_error_rates_of_a_comparison():
    async def compared(truth, seed):
        campaign = Campaign(timed(1, truth, noise=0.015, seed=seed), TIME)
        for experiment in (0, 1):
            await campaign.evaluate(experiment, "first")
        return await campaign.significance.compare(1)

    for truth, least, most in ((1, 0, 5), (0.98, 90, 100)):
        found = [await compared(truth, seed) for seed in range(100)]
        assert least <= sum(each.verdict == "better" for each in found) <= most
        assert sum(low <= truth <= high for low, high in (f.ratio_interval for f in found)) >= 90


def test_t_quantiles_match_the_tables():
    quantiles = [t_quantile(0.025, freedom) for freedom in (1, 2, 5, 30)]
    assert quantiles == pytest.approx([12.706, 4.303, 2.571, 2.042], abs=1e-3)
