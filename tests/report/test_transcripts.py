"""An agent's log is whatever its program printed."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from kapso.journal.history import History
from kapso.report.details import Details
from kapso.runtime.redaction import PublishingRedactor

KEYS = st.sampled_from(["type", "text", "content", "input", "command", "name", "other"])
VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=20),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(VALUES.map(lambda value: json.dumps(value).encode()) | st.binary(max_size=30)))
def test_any_log_reads_as_printable_turns(tmp_path_factory, lines):
    root = tmp_path_factory.getbasetemp() / "transcribed"
    (folder := root / ".kapso/transcripts").mkdir(parents=True, exist_ok=True)
    (folder / "001.log").write_bytes(b"\n".join([*lines, b"the last words"]))
    turns = Details(root, History(), PublishingRedactor()).of(1, 1000)["transcript"]["turns"]
    assert turns[-1]["text"].endswith("the last words")
    assert not any("\x1b" in turn["kind"] + turn["text"] for turn in turns)
