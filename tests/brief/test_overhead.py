"""What memory adds to a brief, and that it stays small however long the campaign runs."""

import json

import pytest

from kapso.agents.builtin.builtin_agent import BuiltinAgent
from kapso.brief.agent_report import read_claims_and_notes
from kapso.brief.provider import Reference
from kapso.campaign.tool_access import ResearchAccess
from kapso.config import load_config
from kapso.journal.history import History
from kapso.journal.records import Claim, Note
from tests.support.tasks import SECRET, add_experiment, open_task, scripted_setup, write_files

pytestmark = pytest.mark.anyio

GOAL = "Make solver.py fast"
PROJECT = {"solver.py": "X = 1\n", "evaluate.py": "import solver\n"}


def crowded_history(length):
    """999 experiments in one chain, whose texts of every kind have about this length."""
    history = History()
    for number in range(1, 1000):
        text = f"{number} {'word ' * length}"[:length]
        claims = tuple(
            Claim(section="speed", text=f"{at} {text}"[:240], evidence={"solver.py": "blob"})
            for at in range(6)
        )
        scored = {"score": 1 / number, "metrics": {f"{at}{'m' * 60}": 1 / 3 for at in range(40)}}
        outcome = scored if number % 2 == 0 else {"status": "failed", "reason": text}
        add_experiment(history, number, text, number - 1, claims=claims, **outcome)
        history.leaders += [number] * (number % 2 == 0)
        history.notes.append(Note(experiment=number, text=text))
    return history


@pytest.mark.parametrize(
    ("length", "advice", "cards"),
    [
        *[(60, 0, 0), (120, 400, 0), (190, 120, 0), (190, 400, 0), (1000, 0, 0)],
        *[(60, 0, 1), (120, 400, 1), (120, 400, 2), (120, 400, 3), (190, 400, 3), (1000, 0, 3)],
    ],
)
@pytest.mark.parametrize(("style", "most"), [("one_reply", 4096), ("tools", 8192)])
async def test_what_is_added_at_experiment_1000(
    tmp_path, monkeypatch, length, advice, style, most, cards
):
    """Every part is full: history, claims, notes, lessons, data, and the lists of files."""
    monkeypatch.setenv("SEARXNG_URL", "http://127.0.0.1:9")  # opens the gate, and is never asked
    lessons = [Reference("card", f"{at}{'c' * 47}", "", "word " * 200) for at in range(cards)]
    access = {"providers": {"card": None}, "research": ResearchAccess(load_config(), None)}
    write_files(tmp_path / "data", {f"table_{at}.csv": "a,b,c\n1,2,3\n" * 50 for at in range(9)})
    files = {f"package/module_{at}.py": "Y = 1\n" * 11_000 for at in range(30)} | PROJECT
    files |= {f"part_{at}/test_part_{at}.py": "" for at in range(30)}
    history = crowded_history(length)
    options = {"history": history, "number": 1000, "parent": 998, "data_dir": tmp_path / "data"}
    options |= {"access": access, "consult": lambda brief: lessons}
    async with (
        scripted_setup(monkeypatch, ["solver.py\n```python\nX = 2\n```"], style=style) as (
            setup,
            server,
        ),
        open_task(
            tmp_path / "work", files, goal=GOAL, tools={}, advice="a" * advice, **options
        ) as task,
    ):
        await BuiltinAgent(setup).run(task)

    request = server.requests[0]
    schemas = json.dumps(request.body.get("tools", []), separators=(",", ":"))
    added = len(f"{request.text}{schemas}".encode()) - len(GOAL + "".join(PROJECT.values()))
    print(
        f"{style}, texts of {length}, {cards} cards: {added} bytes, of which schemas {len(schemas)}"
    )
    assert added < most
    assert len(request.tools) == (19 if style == "tools" else 0)
    assert all(f"[{card.id}] word" in request.text for card in lessons)
    memory = () if cards else ("Notes from", "What earlier")
    for heading in (*memory, "The latest try", "Other tries", "Data", "Some files not shown"):
        assert f"# {heading}" in request.text


async def test_a_brief_shows_fresh_claims_and_the_notes_of_others(tmp_path):
    history = History()
    facts = [
        ("elsewhere", "x.py", "blob"),
        ("relevant", "solver.py", "blob"),
        ("outdated", "solver.py", "old"),
    ]
    claims = tuple(
        Claim(section="s", text=text, evidence={path: blob}) for text, path, blob in facts
    )
    add_experiment(history, 1, "work", claims=claims, score=1)
    history.notes += [
        Note(experiment=1, text=f"theirs {SECRET}"),
        Note(experiment=2, text="my own"),
    ]

    async with open_task(tmp_path, PROJECT, goal=GOAL, history=history, number=2, parent=1) as task:
        text, plain = task.brief.render(), task.brief.fit(8000, plain=True).text

    assert "relevant [solver.py]\nelsewhere [x.py]" in text
    assert "#1: theirs [redacted]" in text
    assert "FACT(topic)" in text
    assert not any(word in text for word in ("outdated", "my own"))
    assert not any(word in plain for word in ("FACT", "theirs", "relevant"))
    assert read_claims_and_notes(text, lambda path: "blob") == ((), ())


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("limit", [1500, 60_000])
async def test_answers_and_advice_are_always_shown(tmp_path, plain, limit):
    files = {**PROJECT, "solver.py": "X = 1\n" * 20_000}
    given = {"answers": [f"use {SECRET}"], "advice": f"Try a heap {SECRET}", "goal": "g" * 90_000}

    async with open_task(tmp_path, files, **given) as task:
        text = task.brief.fit(limit, plain=plain).text

    assert f"use {SECRET}" in text
    assert "Try a heap [redacted]" in text
    assert len(text) <= limit
