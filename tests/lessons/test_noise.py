"""The real significance test runs simulated campaigns, and lessons are drawn from them."""

import random

import pytest

from kapso.lessons.analysis import CampaignAnalysis
from kapso.lessons.code_change import CodeChange
from kapso.lessons.trajectory import Runs, Step, Trajectory
from kapso.scoring.evidence import Evidence
from tests.support.lessons import CACHED, SORTED
from tests.support.simulation import LEVEL, LOSS, NOISES, Campaign, normal


async def gains_claimed(noise, seed, gain=0.0, experiments=20):
    draw = noise(random.Random(f"{noise.__name__} {seed}"))
    campaign = Campaign(lambda id_: LEVEL - gain * (id_ == 7) + draw())
    verdict = await campaign.run(experiments)
    evidence = Evidence(LOSS, campaign.history)
    steps = {
        id_: Step(
            id=id_,
            parent=0,
            base=0,
            commit="",
            operator="improve",
            status="scored",
            score=None,
            runs=Runs(scores=evidence.scores(id_)),
            change=CodeChange(diff="+x"),
        )
        for id_ in range(experiments + 1)
    }
    trajectory = Trajectory(
        campaign="",
        goal="",
        objective=LOSS,
        scope={},
        winner=verdict.winner,
        confirmed=verdict.improved,
        has_holdout=False,
        served=(),
        steps=steps,
    )
    return [
        found for expects, found in CampaignAnalysis(trajectory).findings() if expects == "gain"
    ]


@pytest.mark.anyio
@pytest.mark.parametrize("noise", NOISES)
async def test_pure_noise_yields_no_gain(noise):
    assert [seed for seed in range(100) if await gains_claimed(noise, seed)] == []


@pytest.mark.anyio
async def test_a_real_gain_is_found_and_lies_within_its_margin():
    found = [each for seed in range(30) for each in await gains_claimed(normal, seed, gain=4)]
    assert len(found) >= 27
    assert {each.step.id for each in found} == {7}
    assert all(abs(each.size - 4) <= each.effect.margin for each in found)


def test_a_lucky_first_run_is_left_out_of_the_effect(lessons):
    campaign = lessons.campaign([10.1, 9.9, 10.1, 10.0, 10.0])
    campaign.add(SORTED, [30, 10.0, 10.1], "Lucky").add(
        CACHED, [50.3, 49.9, 50.1, 50.0, 50.0], best=True
    )
    lessons.learn(campaign.end())
    [card] = lessons.cards()
    assert (card.ledger[0].before, card.ledger[0].after) == (10, 50)
    assert card.ledger[0].margin > 0
