import shutil
from contextlib import closing
from types import SimpleNamespace

import pytest

from kapso import KapsoError
from kapso.config import load_config
from kapso.journal.history import History
from kapso.journal.objective import Objective
from kapso.journal.records import BankPinned, Consulted, Result
from kapso.lessons.serving import open_provider
from kapso.tools.gates import bank_gate as gate
from tests.support.lessons import CACHED, CODE, SORTED, topic, tuned
from tests.support.projects import git

OTHER_CODE = "DEPTH = 3\n\ndef classify(image):\n    return forest(image, DEPTH)\n"


def titles(references):
    return [reference.title for reference in references]


def test_nothing_is_opened_or_pinned_without_a_bank_or_with_serving_off(lessons):
    journal = lessons.journal()
    assert open_provider(lessons.bank, load_config(), journal) is None
    lessons.learn(lessons.gain())
    assert (
        open_provider(
            lessons.bank, load_config({"learning": {"serving": {"enabled": False}}}), journal
        )
        is None
    )
    assert journal.find(BankPinned) is None


def test_the_most_reliable_few_are_served_and_a_candidate_is_marked(lessons):
    for number in range(4):
        lessons.learn(
            lessons.gain(CODE + f"helper_{number}(stage_{number})\n", summary=f"Idea {number}")
        )
    for _ in range(2):
        lessons.learn(lessons.gain())
    best, second, _ = lessons.served()
    assert best.text.startswith("Cache the backend (held in 2 of 2 campaigns; 10 → 12).")
    assert "cached_backend(tuple(backends))" in best.text
    assert "(seen once; 10 → 12)" in second.text


def test_only_related_tasks_get_cards(lessons):
    lessons.learn(
        lessons.campaign()
        .add(CACHED, 12, best=True)
        .add(tuned(32, code=CACHED), 14, best=True)
        .end()
    )
    accuracy = Objective(metric="accuracy", direction="maximize")
    assert len(lessons.served(goal="Maximize the score for tenant B")) == 2
    assert titles(
        lessons.served(goal="Raise the throughput of our other request router", code=OTHER_CODE)
    ) == ["Cache the backend"]
    assert lessons.served(goal="Maximize the score of the image classifier", code=OTHER_CODE) == []
    assert lessons.served(goal="Maximize the accuracy of the classifier", objective=accuracy) == []
    assert (
        lessons.served(
            goal="Minimize the throughput of the request router",
            objective=Objective(metric="score", direction="minimize"),
        )
        == []
    )


def test_a_task_with_no_telling_word_is_recognised_again(lessons):
    plain = {"goal": "Maximize the score", "code": "def solve():\n    return max(x)\n"}
    lessons.learn(
        lessons.campaign(**plain)
        .add("def solve():\n    return sum(x)\n", 12, "step 1", best=True)
        .end()
    )
    assert len(lessons.served(**plain)) == 1
    assert lessons.served(goal="Maximize the score", code="VALUE = 1\n") == []


def test_values_are_the_middle_of_their_campaigns_and_far_ones_get_a_card_of_their_own(lessons):
    for batch, rate in ((32, 0.1), (64, 0.2), (48, 0.12), (1, 0.9)):
        lessons.learn(lessons.gain(tuned(batch, rate)))
    usual, odd = lessons.served(agent="tuner")
    assert usual.details["values"] == [
        {"BATCH_SIZE": b, "RETRY_RATE": r} for b, r in ((48, 0.12), (64, 0.2), (32, 0.1))
    ]
    assert odd.text.startswith("Set BATCH_SIZE = 1, RETRY_RATE = 0.9 (seen once")


def test_the_scope_filters_and_widens_within_a_family(lessons):
    lessons.learn(lessons.gain(SORTED, summary="Unscoped"))
    lessons.learn(lessons.gain(serving_scope={"family": "web", "dataset": "a"}))
    assert len(lessons.served()) == 2
    assert titles(lessons.served({"family": "web"})) == ["Cache the backend"]
    assert lessons.served({"family": "batch"}) == []
    assert lessons.served({"family": "web", "dataset": "c"}) == []
    lessons.learn(lessons.gain(serving_scope={"family": "web", "dataset": "b"}))
    assert titles(lessons.served({"family": "web", "dataset": "c"})) == ["Cache the backend"]
    assert lessons.served({"dataset": "c"}) == []
    assert lessons.learn(lessons.gain(serving_scope={"family": "batch"})).cards_updated == []


def test_a_card_gives_way_once_it_is_applied_or_used(lessons):
    [id_] = lessons.learn(lessons.gain()).cards_created
    history = History(
        consulted={1: [Consulted(experiment=1, kind="card", id=id_, title="", how="used")]}
    )
    history.results[1] = Result(experiment=1, status="scored", score=9)
    assert lessons.served(code=CACHED) == []
    assert lessons.served(history=history, id_=2) == []


def test_a_fix_leads_when_the_parent_failed_with_its_error(lessons):
    lessons.learn(
        lessons.campaign()
        .add(SORTED, "KeyError: 'priority'")
        .add(CACHED, 12, parent=1, operator="debug", best=True)
        .end()
    )
    history = History(
        results={1: Result(experiment=1, status="failed", diagnostics="KeyError: 'rank'")}
    )
    assert lessons.served(code=SORTED)[0].title == "Cache the backend"
    assert lessons.served(code=SORTED, history=history, id_=2, parent=1)[0].text.startswith(
        "Fix: Get past KeyError"
    )


def test_a_resume_is_served_from_the_pinned_head(lessons):
    head, journal = lessons.learn(lessons.gain()).bank_head_after, lessons.journal()
    lessons.served(journal=journal)
    for _ in range(4):
        lessons.learn(lessons.gain(SORTED, summary="Sort"))
    assert titles(lessons.served(journal=journal)) == ["Cache the backend"]
    assert [record.head for *_, record in journal.events() if isinstance(record, BankPinned)] == [
        head
    ]
    assert len(lessons.served()) == 2


def test_a_lost_or_damaged_bank_is_a_readable_error_and_a_damaged_cache_is_none(lessons):
    lessons.learn(lessons.gain())
    journal = lessons.journal()
    for cache in lessons.bank.glob(".local/cache/*"):
        cache.write_text("rubbish" * 100)
    assert len(lessons.served(journal=journal)) == 1
    for folder in lessons.bank.glob(".git/objects/??"):
        shutil.rmtree(folder)
    with pytest.raises(KapsoError, match="damaged"):
        lessons.served()
    shutil.rmtree(lessons.bank)
    with pytest.raises(KapsoError, match="no lesson bank"):
        lessons.served(journal=journal)


def test_a_newer_bank_is_refused(lessons):
    lessons.learn(lessons.gain())
    (lessons.bank / "bank.json").write_text('{"format": 2}')
    git(lessons.bank, "commit", "-qam", "Upgrade")
    with pytest.raises(KapsoError, match="newer Kapso"):
        lessons.served()


@pytest.mark.anyio
async def test_the_gate_keeps_to_the_scope_and_records_what_is_opened(lessons):
    [ours] = lessons.learn(lessons.gain(serving_scope={"family": "web"})).cards_created
    [theirs] = lessons.learn(lessons.gain(SORTED, serving_scope={"family": "batch"})).cards_created
    opened = []
    assert gate.tools(SimpleNamespace(providers={})) == []
    with closing(
        open_provider(lessons.bank, load_config(), lessons.journal({"family": "web"}))
    ) as provider:
        index, get = (
            tool.function
            for tool in gate.tools(
                SimpleNamespace(
                    providers={"card": provider}, opened=lambda *card: opened.append(card)
                )
            )
        )
        for query in ("backend", ""):
            listed = await index(query)
            assert (ours in listed, theirs in listed) == (True, False)
        assert await index("zebra") == "None."
        assert "+    chosen = cached_backend" in await get(ours)
        for wrong in (theirs, "../bank", "", "a\0b", "/x", "a//b"):
            assert "No such card" in await get(wrong)
    assert opened == [("card", ours, "Cache the backend")]


def test_a_bank_that_goes_in_mid_campaign_stops_nothing(lessons):
    [id_] = lessons.learn(lessons.gain()).cards_created
    with closing(open_provider(lessons.bank, load_config(), lessons.journal())) as provider:
        shutil.rmtree(lessons.bank)
        assert (provider.references(topic()), provider.card(id_)) == ([], None)


def test_a_number_in_an_expression_is_not_served_to_any_code_with_a_return(lessons):
    code = "def weigh(latency):\n    return latency * 2.5\n\n\nk = 3\n"
    for new in (code.replace("2.5", "7.5"), code.replace("3", "9")):
        lessons.learn(lessons.campaign(code=code).add(new, 12, best=True).end())
    served = lessons.served(code=code, agent="tuner")
    assert sorted(str(each.details["values"]) for each in served) == [
        "[{'k': 9}]",
        "[{'return latency * _': 7.5}]",
    ]
    assert (
        lessons.served(goal="Maximize the score of the chess bot", code="def f(k):\n    return k\n")
        == []
    )


def test_an_active_card_is_found_among_a_crowd_of_its_like(lessons):
    for _ in range(2):
        lessons.learn(lessons.gain())
    [id_] = lessons.learn(lessons.gain(SORTED, summary="Sort")).cards_created
    for number in range(150):
        lessons.write_card(f"like-{number}", lessons.file(id_).read_text())
    assert lessons.served()[0].title == "Cache the backend"


@pytest.mark.parametrize(
    "goal",
    [
        "Speed up `python bench.py`. Keep the code's behaviour and the command's output.",
        "Maximize the accuracy of the model on the test set",
        "Minimize the peak memory usage, with all tests passing",
    ],
)
def test_a_goal_that_any_project_could_have_relates_none(lessons, goal):
    lessons.learn(lessons.gain(goal=goal))
    assert lessons.served(goal=goal, code=OTHER_CODE) == []
    assert "cached_backend" in lessons.served(goal=goal)[0].text


def test_a_like_goal_in_other_code_gets_the_idea_without_the_code(lessons):
    lessons.learn(lessons.gain(serving_scope={"family": "web"}))
    [card] = lessons.served(code=OTHER_CODE)
    assert card.text == "Cache the backend (seen once; 10 → 12)."
    assert "cached_backend" in lessons.served({"family": "web"}, code=OTHER_CODE)[0].text
