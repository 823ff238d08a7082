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
from kapso.runtime.usage import Usage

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
