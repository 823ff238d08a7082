"""A campaign that Kapso 0.1.0 stored."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from kapso import Kapso
from tests.support.projects import kapso, scores, statuses

STORED = Path(__file__).parent.parent / "stored/campaign-v1.tar.gz"


@pytest.fixture
def campaign(bench):
    with tarfile.open(STORED) as archive:
        archive.extractall(bench.folder, filter="data")
    return bench.folder / "campaign"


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
