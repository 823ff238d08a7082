import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kapso import InputError
from kapso.lessons.card_file import parse, render
from tests.support.lessons import SORTED, tuned
from tests.support.projects import git, kapso


@pytest.mark.parametrize("commit", [True, False])
def test_a_persons_edits_are_served_and_outlast_a_lesson(lessons, commit):
    [id_] = lessons.learn(lessons.gain()).cards_created
    text = (
        lessons.file(id_)
        .read_text()
        .replace("# Cache the backend", "# Keep the backend\n\nAsk Ada why.")
    )
    text = (
        text.replace("kind: insight", "kind: insight  # or is it?")
        + "\nTried on Tuesday.\n\n| day | mood |\n|---|---|\n| 1 | good |"
    )
    lessons.file(id_).write_bytes(b"\xef\xbb\xbf" + text.replace("\n", " \r\n").encode())
    (lessons.bank / "draft.txt").write_text("mine")
    if commit:
        git(lessons.bank, "commit", "-qam", "Reword")
    assert "Ask Ada why." in lessons.served()[0].text
    assert lessons.learn(lessons.gain()).cards_updated == [id_]
    after = lessons.file(id_).read_text()
    assert [
        kept
        for kept in ("# Keep the backend", "Ask Ada", "# or is it?", "Tuesday", "| 1 | good |")
        if kept not in after
    ] == []
    assert git(lessons.bank, "status", "--porcelain") == "?? draft.txt"


def test_a_persons_values_go_before_the_measured_ones(lessons):
    [id_] = lessons.learn(lessons.gain(tuned(32, 0.1))).cards_created
    lessons.write_card(
        id_,
        lessons.file(id_)
        .read_text()
        .replace("kind:", "values: {BATCH_SIZE: 24, RETRY_RATE: 1e-2}\nkind:"),
    )
    assert lessons.served()[0].details["values"][0] == {"BATCH_SIZE": 24, "RETRY_RATE": 0.01}


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"no title", "no title"),
        (b"---\nkind: insight\n# T", "not closed"),
        (b"---\nkind: rumour\n---\n# T", "kind: input should be"),
        (b"---\nscpoe: {}\n---\n# T", "scpoe"),
        (b"---\n- a\n---\n# T", "keys with values"),
        (b"---\na: &a [1]\nb: *a\n---\n# T", "alias"),
        (b"---\na: " + b"[" * 5000 + b"\n---\n# T", "nested"),
        (b"# T\n## Evidence\n| campaign |\n| c | t | 1 |", "10 cells"),
        (b"# T\n<<<<<<< HEAD\na\n=======\nb\n>>>>>>> theirs\n", "conflict"),
        (b"# \xff", "UTF-8"),
        (b"# T" + b" " * 2_000_000, "bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_card_is_named_with_its_fault(content, problem):
    with pytest.raises(InputError, match=f"cards/x.md is broken: .*{problem}"):
        parse("x", content, "cards/x.md")


def test_a_broken_card_stops_a_lesson_and_is_left_as_it_is(lessons):
    head = lessons.learn(lessons.gain()).bank_head_after
    lessons.write_card("mine", "half a thought")
    campaign = lessons.gain(SORTED)
    with pytest.raises(InputError, match=r"mine\.md in .* is broken"):
        lessons.learn(campaign)
    assert (git(lessons.bank, "rev-parse", "HEAD"), lessons.file("mine").read_text()) == (
        head,
        "half a thought",
    )
    lessons.write_card("mine", "# A whole thought")
    assert lessons.learn(campaign).cards_created


PIECES = [
    "---",
    "# T",
    "## Evidence",
    "kind: insight",
    "values: {a: 1, b|c: x}",
    "scope: {family: 7}",
    "error: 'a # b'",
    "# note",
    "| campaign |",
    "| c | t | 1 | 0 | for | used | 1 | 2 | | |",
    "```diff",
    "```",
    "+x",
    "",
]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(st.sampled_from(PIECES), max_size=3),
    st.lists(st.sampled_from(PIECES) | st.text(max_size=8), max_size=10),
)
def test_any_text_is_refused_or_reads_back_the_same(front, lines):
    try:
        card = parse("x", "\n".join(["---", *front, "---", "# Title", *lines]).encode(), "x")
    except InputError:
        return
    assert parse("x", render(card).encode(), "x") == card


def test_the_commands(lessons):
    def run(*arguments):
        done = kapso(*arguments, "--bank", lessons.bank, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    [id_] = run("learn", lessons.gain(), "--model", "none")["cards_created"]
    assert run("bank", "show", id_)["ledger"][0]["after"] == 12
    assert run("bank", "retire", id_, "--reason", "It leaks memory")["status"] == "retired"
    assert lessons.served() == []
    assert lessons.learn(lessons.gain()).cards_created == []
    assert (id_, "retired", "It leaks memory") in [
        (card["id"], card["status"], card["retired"]) for card in run("bank", "list")
    ]
    wrong = kapso("bank", "show", "nope", "--bank", lessons.bank)
    assert (wrong.returncode, "no card 'nope'" in wrong.stderr) == (2, True)
