"""What a campaign does with the shelves, the starter and the hints that it is handed."""

from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from kapso.brief.provider import Reference
from kapso.campaign.sources import ContextSources
from kapso.errors import KapsoError
from kapso.workspace.stored import read_journal
from tests.support.projects import PROJECT, committed, git, value, write


class Shelf:
    def __init__(self, kind, *ids):
        self.held = [Reference(kind, id_, "A title", f"About {id_} ``` \x1b[31m") for id_ in ids]

    def references(self, topic):
        assert topic.read(topic.files[0]).startswith("VALUE")
        return self.held


@pytest.fixture
def hand(monkeypatch):
    def hand(**fields):
        @asynccontextmanager
        async def opened(journal, *rest, **options):
            yield ContextSources(journal, **fields)

        monkeypatch.setattr("kapso.tools.context_sources.open_sources", opened)

    return hand


@pytest.mark.parametrize("pages", [True, False])
def test_an_agent_can_only_have_used_what_it_was_shown(scenario, hand, pages):
    providers = {"card": Shelf("card", "cache", "sort"), "page": Shelf("page", "Tip/Heap")}
    hand(providers=providers, pages_in_briefs=pages)
    step = "cat > brief; echo 'VALUE = 2' > solution.py; echo 'USED: [cache], Tip/Heap, made-up.'"
    scenario.evolve(
        [{}], coding_agent="command", agent_command=step, config={"tools": {"gates": []}}
    )
    with read_journal(scenario.out) as journal:
        used = [each.id for each in journal.history.consulted[1] if each.how == "used"]
    assert used == ["cache", "Tip/Heap"][: 1 + pages]
    brief = (scenario.out / "brief").read_text()
    assert "````\n[cache] About cache ```\n[sort] About sort ```\n````" in brief
    assert ("Tip/Heap" in brief) == pages


def test_a_starter_cannot_make_kapso_fetch_its_submodules(scenario, hand):
    write(Path.home(), {".gitconfig": '[protocol "file"]\nallow = always\n'})
    starter = committed(scenario.folder / "starter", PROJECT)
    git(starter, "submodule", "add", "-q", str(committed(scenario.folder / "other", {"a": ""})))
    git(starter, "commit", "-qm", "Add it")
    hand(starter_repository=starter.as_uri)
    assert scenario.evolve([value(2)], None).baseline_score == 1
    assert not (scenario.out / "other").exists()


def test_without_its_starter_a_campaign_starts_empty(scenario, hand, capfd):
    hand(starter_repository=(scenario.folder / "gone").as_uri)
    evaluation = write(scenario.folder / "eval", {"evaluate.py": PROJECT["evaluate.py"]})
    result = scenario.evolve([value(2)], None, eval_dir=evaluation)
    assert (result.baseline_score, result.final_score) == (None, 2)
    assert "Starting empty" in capfd.readouterr().err


def test_whoever_writes_the_evaluator_gets_the_users_hints(scenario):
    async def step(task):
        write(scenario.out / ".kapso/hints", {"1.txt": "Count the primes"})
        briefs.append(task.brief.render())

    briefs = []
    with pytest.raises(KapsoError, match="no sound evaluator"):
        scenario.evolve([step], value(1))
    assert ["Count the primes" in brief for brief in briefs] == [False, True, True]
