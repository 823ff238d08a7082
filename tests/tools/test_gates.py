from contextlib import asynccontextmanager

import pytest

from kapso.brief.repo_memory import RepoMemory
from kapso.config import load_config
from kapso.errors import InputError, OutOfBudget
from kapso.journal.history import History
from kapso.journal.objective import Constraint, Objective
from kapso.journal.records import Claim, Evaluation, Measurement, Note
from kapso.runtime.process import ProcessRunner
from kapso.tools.toolkit import LONGEST_RESULT, open_toolkit
from tests.support.tasks import SECRET, add_experiment, tool_access

pytestmark = pytest.mark.anyio

ACCURATE = Constraint(metric="accuracy", operator=">=", bound=0.9)
FASTEST = Objective(metric="seconds", direction="minimize", constraints=(ACCURATE,))
REQUEST = {"key": "HF_TOKEN", "hit": "401", "tried": "", "fix": "export it", "next_steps": "go"}


@asynccontextmanager
async def tools(*given, **access):
    config = load_config()
    async with open_toolkit(config.tools, ProcessRunner(config.limits)) as toolkit:
        yield {tool.name: tool.function for tool in toolkit.tools(tool_access(*given, **access))}


def scored(history, number, summary, seconds, accuracy=1.0, **more):
    metrics = {"seconds": seconds, "accuracy": accuracy}
    add_experiment(history, number, summary, score=seconds, metrics=metrics, **more)


@pytest.fixture
def history():
    history = History()
    scored(history, 0, "start", 9)
    scored(history, 1, "Cached the parsed rows", 4, changed=("src/rowParser.py",))
    scored(history, 2, "Skipped half the work", 1, accuracy=0.5)
    add_experiment(history, 3, f"Threads {SECRET}", status="failed", reason="deadlock")
    scored(history, 4, "Vectorised the loop", 3, parent=1, diagnostics="all good")
    history.leaders += [1, 4]
    held_out = Measurement(score=777, metrics={"seconds": 777}, diagnostics="held out 777")
    history.add_evaluation(Evaluation(experiment=4, purpose="holdout", measurement=held_out))
    return history


def numbers(text):
    return [int(line.split()[0][1:]) for line in text.splitlines()]


async def test_top_follows_the_direction_and_the_constraints(history):
    async with tools(history, objective=FASTEST) as use:
        top = await use["get_top_experiments"]()
        assert numbers(await use["get_top_experiments"](count=-3)) == [4]
    async with tools(history, objective=Objective(metric="seconds", direction="maximize")) as use:
        assert numbers(await use["get_top_experiments"](count=10**30)) == [0, 1, 4, 2]

    assert numbers(top) == [4, 1, 0, 2]
    assert top.startswith("#4 (from #1) Vectorised the loop -> 3 (accuracy 1) (best)\n")
    assert top.endswith("but it breaks accuracy >= 0.9")


async def test_recent_and_similar_keep_up_with_the_campaign(history):
    async with tools(history, objective=FASTEST) as use:
        search = use["search_similar_experiments"]
        recent = await use["get_recent_experiments"](count=2)
        assert numbers(recent) == [4, 3]
        assert recent.endswith("Threads [redacted] -> failed: deadlock")
        assert numbers(await search(query="caching")) == [1]
        assert numbers(await search(query='deadlocks AND "parser')) == [3, 1]
        assert await search(query="numba") == "No such experiments yet."
        scored(history, 5, "Compiled with numba", 2)
        assert numbers(await search(query="numba")) == [5]


async def test_an_experiments_diff_comes_in_pages_and_its_holdout_never(history):
    diff = "x" * 7990 + SECRET + "\n+the end"
    async with tools(history, objective=FASTEST, diff={4: diff}.__getitem__) as use:
        first, second = [await use["get_experiment"](number=4, page=page) for page in (1, 2)]
        assert await use["get_experiment"](number=99) == "Experiment 99 has no result."
        assert "the baseline" in await use["get_experiment"](number=0)
        lists = await use["get_top_experiments"]() + await use["get_recent_experiments"]()
        assert await use["search_similar_experiments"](query="777") == "No such experiments yet."

    assert "all good\nDiff, page 1 of 2" in first
    assert second.endswith("+the end")
    assert "sk-" not in first
    assert "777" not in first + second + lists


async def test_evaluate_tells_scores_failures_and_an_empty_budget():
    runs = [
        Measurement(score=2, metrics={"seconds": 2, "accuracy": 0.1}),
        Measurement(failure="exit status 1", diagnostics=f"\x1b[31m{SECRET}\n" * 9000),
    ]

    async def evaluate():
        if not runs:
            raise OutOfBudget("spent")
        return runs.pop(0)

    async with tools(objective=FASTEST, evaluate=evaluate) as use:
        score, failure, spent = [await use["evaluate"]() for _ in range(3)]

    assert score == "Score: 2 (accuracy 0.1), but it breaks accuracy >= 0.9\n"
    assert failure.startswith("Failed: exit status 1\n[redacted]\n")
    assert len(failure) <= LONGEST_RESULT
    assert spent.startswith("No evaluations are left")


async def test_repo_memory_marks_what_is_stale():
    history, blobs = History(), {"a.py": "1", "lib/b.py": "2"}
    fresh = Claim(section="hot_spots", text="Parsing dominates", evidence={"a.py": "1"})
    stale = Claim(section="hot_spots", text="No cache", evidence={"lib/b.py": "old"})
    add_experiment(history, 1, "work", claims=(stale, fresh))

    async with tools(repo_memory=lambda: RepoMemory.of(history, 1, blobs.get, [*blobs])) as use:
        summary = await use["get_repo_memory_summary"]()
        sections = await use["list_repo_memory_sections"]()
        section = use["get_repo_memory_section"]
        assert sections in await section(section="nonsense")
        assert "lib/: b.py" in await section(section="architecture")
        assert (await section(section="Hot spots")).splitlines() == [
            "#1: Parsing dominates [a.py]",
            "#1: No cache [lib/b.py] (STALE: lib/b.py changed since)",
        ]

    assert summary.endswith("lib/: b.py\n\nLearned:\nParsing dominates [a.py]")
    assert sections.endswith("hot_spots: 1 fresh, 1 stale")


async def test_notes_are_short_few_and_answered_with_the_others():
    history = History()
    history.notes += [Note(experiment=2, text="try numba")]
    history.notes += [Note(experiment=3, text=f"chatter {at}") for at in range(9)]

    async with tools(history) as use:
        reply = await use["leave_note"](text=f"mine\n{SECRET} " + "x" * 5000)
        for text in ["", "again", "again", *map(str, range(50))]:
            last = await use["leave_note"](text=text)

    assert reply == "Noted.\nFrom the others:\n#3: chatter 8\n#3: chatter 7\n#2: try numba"
    own = [note.text for note in history.notes if note.experiment == 1]
    assert own[0].startswith("mine [redacted] xx")
    assert (len(own), len(set(own))) == (10, 10)
    assert len(own[0]) <= 240
    assert last.startswith("Not noted")


async def test_a_request_ends_the_turn_and_a_refused_one_is_explained():
    def full(*texts):
        raise InputError("You have enough requests open.")

    requests = []
    async with tools(requests=requests) as use:
        assert (await use["request_from_user"](**REQUEST | {"fix": " "})).startswith("Not sent")
        assert "End your turn now" in await use["request_from_user"](**REQUEST)
    async with tools(request_from_user=full) as use:
        assert "enough requests" in await use["request_from_user"](**REQUEST)

    assert requests == [tuple(REQUEST.values())]
