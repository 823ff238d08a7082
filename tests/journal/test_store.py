import errno
import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kapso import InputError
from kapso.journal.launch import Promotion
from kapso.journal.records import Evaluation, Experiment, Measurement, Result, Submission
from kapso.journal.store import Journal
from kapso.models.usage import Usage
from tests.support.projects import fingerprint

ids, text = st.integers(0, 5), st.text(max_size=20)
numbers = st.floats(allow_nan=False, allow_infinity=False)
measurements = st.builds(
    Measurement, score=st.none() | numbers, metrics=st.dictionaries(text, numbers), diagnostics=text
)
records = st.one_of(
    st.builds(Experiment, id=ids, parent=ids, branch=text, agent=text),
    st.builds(Submission, experiment=ids, commit=text, tree=text, summary=text),
    st.builds(
        Evaluation,
        experiment=ids,
        purpose=st.sampled_from(["first", "duel"]),
        measurement=measurements,
    ),
    st.builds(
        Result,
        experiment=ids,
        status=st.sampled_from(["scored", "invalid"]),
        score=st.none() | numbers,
    ),
    st.builds(Promotion, experiment=ids),
    st.builds(Usage, model_calls=ids, cost_usd=st.none() | st.floats(0, 100)),
)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.lists(records, max_size=3), max_size=8))
def test_reopening_gives_what_was_appended(batches):
    with tempfile.TemporaryDirectory() as folder:
        with closing(Journal(Path(folder, "journal"))) as written:
            for batch in batches:
                written.append(*batch)
        with closing(Journal(Path(folder, "journal"))) as read:
            assert (read.history, read.cost_usd) == (written.history, written.cost_usd)


def test_a_batch_is_stored_whole_or_not_at_all(tmp_path):
    path = tmp_path / "journal"
    with closing(Journal(path)) as journal, closing(sqlite3.connect(path)) as other:
        other.execute(
            "CREATE TRIGGER t BEFORE INSERT ON events WHEN NEW.kind = 'promotion' BEGIN SELECT abs(-9223372036854775808); END"
        )
        with pytest.raises(OSError, match="overflow"):
            journal.append(Result(experiment=1, status="scored"), Promotion(experiment=1))
        assert journal.history.results == {}
    with closing(Journal(path)) as journal:
        assert journal.history.results == {}


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "journal").write_text("not a database" * 100)
    with pytest.raises(InputError, match="damaged"):
        Journal(tmp_path / "journal")


def alter(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement).fetchone()


@pytest.fixture
def stored(tmp_path):
    (path := tmp_path / "é #?%20" / "journal").parent.mkdir()
    with closing(Journal(path)) as journal:
        journal.append(Promotion(experiment=1))
    return path


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        ("UPDATE events SET kind = 'other'", "damaged"),
        ("UPDATE events SET body = '{'", "damaged"),
        ("PRAGMA user_version = 4", "newer Kapso"),
    ],
)
def test_what_cannot_be_read_is_refused(stored, statement, complaint, read_only):
    alter(stored, statement)
    with pytest.raises(InputError, match=complaint):
        Journal(stored, read_only=read_only)


def test_version_1_is_upgraded_only_when_it_is_written_to(stored):
    alter(stored, "PRAGMA user_version = 1")
    before = fingerprint(stored.parent)
    with closing(Journal(stored, read_only=True)) as journal:
        assert journal.history.best == 1
    assert fingerprint(stored.parent) == before
    with closing(Journal(stored)) as journal:
        assert alter(stored, "PRAGMA user_version") == (1,)
        journal.append(Promotion(experiment=2))
    assert alter(stored, "PRAGMA user_version") == (3,)


def test_a_reader_sees_what_a_killed_writer_left_and_does_not_fold_it_in(stored, tmp_path):
    with closing(Journal(stored)) as writer:
        writer.append(Promotion(experiment=2))
        left = shutil.copytree(stored.parent, tmp_path / "killed") / "journal"
    before = left.read_bytes()
    with closing(Journal(left, read_only=True)) as reader:
        assert reader.history.best == 2
    assert left.read_bytes() == before


def test_a_reader_cannot_append(stored):
    with (
        closing(Journal(stored, read_only=True)) as reader,
        pytest.raises(OSError, match="readonly"),
    ):
        reader.append(Promotion(experiment=2))


def test_a_result_reaches_the_disk_and_a_disk_that_fails_is_reported(tmp_path, monkeypatch):
    def fail(file):
        raise OSError(errno.EIO, file.name)

    monkeypatch.setattr(os, "fsync", fail)
    journal = Journal(tmp_path / "journal")
    journal.append(Result(experiment=1, status="scored", score=1))
    with pytest.raises(OSError, match="journal-wal"):
        journal.close()
    with closing(Journal(tmp_path / "journal")) as reopened:
        assert reopened.history.results[1].score == 1
