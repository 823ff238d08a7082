"""Campaigns that earlier releases stored."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from kapso import Kapso
from kapso.workspace.stored import read_journal
from tests.support.projects import kapso, scores, statuses

STORED = Path(__file__).parent.parent / "stored"


def unpack(name, folder):
    with tarfile.open(STORED / name) as archive:
        archive.extractall(folder, filter="data")
    return folder / "campaign"


@pytest.fixture
def campaign(scenario):
    return unpack("campaign-v1.tar.gz", scenario.folder)


def version(campaign):
    with closing(sqlite3.connect(campaign / ".kapso/journal.sqlite")) as journal:
        return journal.execute("PRAGMA user_version").fetchone()[0]


def test_it_opens_whole_and_reading_leaves_its_version(campaign):
    result = Kapso().evolve(output_path=campaign, resume=True)

    assert (statuses(result), result.final_score) == (["scored", "failed", "scored"], 13)
    assert Kapso.status(campaign).state == "done"
    assert "+VALUE = 13" in kapso("diff", campaign).stdout
    assert "Set the value" in json.dumps(json.loads(kapso("report", campaign, "--json").stdout))
    assert Kapso().learn(campaign).admitted
    assert version(campaign) == 1


def test_it_goes_on_in_the_present_format(campaign):
    result = Kapso().evolve(output_path=campaign, resume=True, max_iterations=4)

    assert (scores(result), result.final_score, version(campaign)) == ([11, None, 13, 14], 14, 3)


def test_a_tuner_that_guessed_its_constants_goes_on_with_its_study(scenario):
    """It has two experiments on the undeclared X, Y and STEPS, from before `--tune` existed."""
    campaign = unpack("tuner-v2.tar.gz", scenario.folder)
    before = Kapso().evolve(output_path=campaign, resume=True)
    assert version(campaign) == 2

    for experiments in (3, 4):
        limits = {"max_iterations": experiments, "max_evaluations": 10 * experiments}
        result = Kapso().evolve(output_path=campaign, resume=True, **limits)

    with read_journal(campaign) as journal:
        memos = [journal.history.submissions[id_].memo["tuner"] for id_ in (1, 2, 3, 4)]
    points = [str(point) for memo in memos for point, _ in memo["trials"]]
    assert len({(memo["origin"], memo["space"]) for memo in memos}) == 1
    assert len(set(points)) == len(points) > 25
    assert result.final_score < before.final_score
