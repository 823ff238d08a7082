import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kapso.brief.agent_report import read_claims_and_notes, used_ids, without_closing_lines
from kapso.brief.repo_memory import MOST_CLAIMS, RepoMemory
from kapso.journal.history import History
from kapso.journal.records import Claim
from tests.support.tasks import add_experiment

BLOBS = {"a.py": "a1", "src/b.py": "b1", "app/[id].js": "c1"}


def claim(text, **evidence):
    evidence = {f"{name}.py": blob for name, blob in evidence.items()}
    return Claim(section="general", text=text, evidence=evidence)


def recalled(history, number, **blobs):
    memory = RepoMemory.of(history, number, lambda path: blobs.get(path[:-3]), [])
    return [(each.claim.text, each.changed) for each in memory.claims]


@pytest.mark.parametrize(
    "line",
    [
        "FACT(hot spots): x[0] is slow [a.py, src/b.py]",
        "- **FACT (Hot-Spots):** x[0] is slow [`a.py:12`, ./src/b.py#L3, gone.py].\r",
        "`FACT(hot_spots): x[0] is slow [/tmp/tree/a.py, /tmp/tree/src/b.py]`",
        "\ufeffFACT(hot spots): x[0] is slow [a.py] [src/b.py]",
        "FACT(hot spots): x[0] is slow [a.py; src/b.py]",
    ],
)
def test_a_fact_as_agents_write_it(line):
    evidence = {"a.py": "a1", "src/b.py": "b1"}
    expected = Claim(section="hot_spots", text="x[0] is slow", evidence=evidence)
    assert read_claims_and_notes(line, BLOBS.get) == ((expected,), ())
    assert without_closing_lines(f"{line}\nThe idea") == "The idea"


def test_a_file_name_may_hold_brackets():
    (found,), _ = read_claims_and_notes("FACT: it routes to pages[0] [app/[id].js]", BLOBS.get)
    assert (found.text, found.evidence) == ("it routes to pages[0]", {"app/[id].js": "c1"})


def test_code_prose_and_facts_without_evidence_are_passed_over():
    text = (
        "Note: ordinary prose\n```python\nNOTE: in a docstring\n```\n"
        "<<<<<<< SEARCH\nNOTE: old\n=======\nNOTE: new\n>>>>>>> REPLACE\n"
        "FACT: no files\nFACT: wrong files [nope.py, ../a.py]\nFACT: [a.py]\nNOTE:\n"
        "NOTE: numba is missing\nNOTE: numba is missing"
    )
    assert read_claims_and_notes(text, BLOBS.get) == ((), ("numba is missing",))


PIECES = [
    "FACT",
    "NOTE",
    "(",
    ")",
    ": ",
    "[",
    "]",
    "a.py",
    ",",
    "\n",
    "```",
    "\x1b[1m",
    "x" * 500,
    "\udc80",
]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(
        st.sampled_from([*PIECES, "\nFACT: b", " [a.py]\n", "\nNOTE: ", "\nUSED: "])
        | st.text(max_size=4),
        max_size=60,
    )
)
def test_any_report_gives_a_few_short_storable_lines(pieces):
    claims, notes = read_claims_and_notes("".join(pieces), BLOBS.get)
    assert len(claims) <= 6
    assert len(notes) <= 2
    for text in (*notes, *(each.text for each in claims)):
        assert 0 < len(text) <= 240
        assert not {"\n", "\x1b", "\udc80"} & set(text)
    assert all(each.evidence == {"a.py": "a1"} for each in claims)
    assert all(word.split() in ([], [word]) for word in used_ids("".join(pieces)))


def test_claims_follow_their_branch_and_go_stale_with_their_evidence():
    history = History()
    add_experiment(history, 1, "", claims=(claim("one", a="a1", b="b1"),))
    add_experiment(history, 2, "", claims=(claim("sibling", a="a1"),))
    add_experiment(history, 3, "", parent=1, claims=(claim("three", a="a1"),))
    add_experiment(history, 4, "", parent=3, claims=(claim("One.", b="b2"),))

    assert recalled(history, 0, a="a1") == []
    assert recalled(history, 3, a="a1", b="b1") == [("three", ()), ("one", ())]
    assert recalled(history, 3, a="a2", b="b1")[1] == ("one", ("a.py",))
    assert recalled(history, 1, a="a1") == [("one", ("b.py",))]
    assert recalled(history, 4, a="a1", b="b2") == [("One.", ()), ("three", ())]


def test_a_long_chain_is_walked_once_and_keeps_what_still_holds():
    class Counted(dict):
        reads = 0

        def get(self, key):
            self.reads += 1
            return super().get(key)

    history = History(submissions=Counted())
    add_experiment(history, 1, "", claims=(claim("lasting", b="b1"),))
    for number in range(2, 2001):
        fleeting = (claim(f"fact {number}", a=str(number)),)
        add_experiment(history, number, "", number - 1, changed=("a.py",), claims=fleeting)
        memory = recalled(history, number, a=str(number), b="b1")

    assert len(memory) == MOST_CLAIMS
    assert memory[:3] == [("fact 2000", ()), ("lasting", ()), ("fact 1999", ("a.py",))]
    assert history.submissions.reads <= 2 * 2000


def test_the_stored_form_has_a_version_and_a_bounded_architecture():
    history = History()
    add_experiment(history, 1, "", claims=(claim("one", a="a1"),))
    files = [
        "README.md",
        "pyproject.toml",
        "src/app/cli.py",
        "src/app/__init__.py",
        "src/app/io.py",
    ]
    files += [f"data/{at % 500}/{at}.csv" for at in range(20_000)]

    text = RepoMemory.of(history, 1, lambda path: "a2", files).to_json()

    stored = json.loads(text)
    assert stored["version"] == 1
    assert [(each["text"], each["stale"]) for each in stored["claims"]] == [("one", True)]
    for line in (
        "Built by: pyproject.toml",
        "Entry points: src/app/cli.py",
        "src/app/: cli.py, io.py",
    ):
        assert line in stored["architecture"]
    assert len(text) < 5000
