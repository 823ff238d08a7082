import json
import shutil
import sqlite3
from pathlib import Path

import pytest

from kapso import InputError, Kapso
from kapso.journal.launch import Launch
from kapso.journal.objective import Constraint
from kapso.journal.records import Consulted, Evaluation, Measurement, Result
from kapso.journal.store import Journal
from tests.support.lessons import CACHED, CODE, GOAL, OBJECTIVE, SORTED, BankAndCampaigns, tuned
from tests.support.model_server import Answer
from tests.support.projects import fingerprint, git


def everything_in(bank):
    files = (path for path in bank.rglob("*") if path.is_file() and ".git" not in path.parts)
    return "".join(path.read_bytes().decode(errors="replace") for path in files) + git(
        bank, "log", "-p"
    )


def test_a_campaign_yields_gains_values_fixes_and_dead_ends_in_one_commit(lessons):
    broken = CACHED.replace("tuple(backends)", "backends")
    campaign = (
        lessons.campaign()
        .add(SORTED, 7, "Sort the requests")
        .add(broken, "KeyError: unhashable backends", "Cache the backend")
        .add(CACHED, 12, "Mend it", parent=2, operator="debug", best=True)
        .add(tuned(16, code=CACHED), 13, best=True)
        .add(tuned(32, 0.1, CACHED), 15, best=True)
        .end()
    )
    lesson = lessons.learn(campaign)
    found = {
        card.title: (
            card.header.kind,
            card.header.expects,
            [(e.experiment, e.base, e.before, e.after) for e in card.ledger],
        )
        for card in lessons.cards()
    }
    assert found == {
        "Cache the backend": ("insight", "gain", [(3, 0, 10, 12)]),
        "Values for BATCH_SIZE, RETRY_RATE": ("procedure", "gain", [(5, 3, 12, 15)]),
        "Get past KeyError: unhashable backends": ("procedure", "fix", [(3, 2, None, 12)]),
        "Sort the requests": ("insight", "dead end", [(1, 0, 10, 7)]),
    }
    assert {"BATCH_SIZE": 32, "RETRY_RATE": 0.1} in [card.values for card in lessons.cards()]
    assert sorted(lesson.cards_created) == sorted(card.id for card in lessons.cards())
    assert git(lessons.bank, "rev-list", "HEAD") == lesson.bank_head_after
    assert git(lessons.bank, "status", "--porcelain") == ""
    assert "Lacked: 4" in Path(lesson.exam_report_path).read_text()
    assert "Learner: v1" in Path(lesson.lesson_report_path).read_text()
    assert lesson.trajectory_id in lesson.explain()


def test_learning_again_changes_nothing_by_any_name(lessons):
    campaign = lessons.gain()
    first = lessons.learn(campaign)
    copy = shutil.copytree(campaign, lessons.folder / "copy")
    cards = fingerprint(lessons.bank / "cards")
    for again in (
        lessons.learn(campaign),
        lessons.learn(first.trajectory_id),
        lessons.learn(copy, trajectory_id="other"),
    ):
        assert (again.bank_head_after, again.cards_created, again.cards_updated) == (
            first.bank_head_after,
            [],
            [],
        )
        assert again.admitted
        assert again.already_learned
        assert again.trajectory_id == first.trajectory_id
        assert again.lesson_report_path == first.lesson_report_path
    assert Kapso(bank=lessons.bank).memory.store_trajectories == 1
    assert fingerprint(lessons.bank / "cards") == cards


def test_an_id_cannot_stand_for_other_content(lessons):
    lessons.learn(lessons.gain(), trajectory_id="mine")
    with pytest.raises(InputError, match="other content"):
        lessons.learn(lessons.gain(SORTED), trajectory_id="mine")
    assert len(lessons.cards()) == 1


def test_independent_campaigns_count_and_repeats_do_not(lessons):
    repeated = lessons.campaign().add(CACHED, 12, best=True).add(CACHED + "\n", 12, parent=0).end()
    lessons.learn(repeated)
    journal = Journal(repeated / ".kapso" / "journal.sqlite")  # as after a resume
    journal.append(
        Evaluation(
            experiment=1,
            purpose="estimate",
            measurement=Measurement(score=12, metrics={"score": 12}),
        )
    )
    journal.close()
    assert not lessons.learn(repeated).already_learned
    [card] = lessons.cards()
    assert (card.status, card.track_record.campaigns) == ("candidate", 1)

    lesson = lessons.learn(lessons.gain(summary="In other words"))
    [later] = lessons.cards()
    assert (lesson.cards_created, lesson.cards_updated) == ([], [card.id])
    assert (later.status, later.track_record.reliability) == ("active", 0.75)
    assert later.ledger[:2] == card.ledger


def test_the_exam_grades_the_bank_as_it_stood(lessons):
    first = lessons.learn(
        lessons.campaign().add(SORTED, 11, "Sort").add(CACHED, 12, best=True).end()
    )
    second = (
        lessons.campaign()
        .add(SORTED, 9, "Sort")
        .add(tuned(64), 11)
        .add(CACHED, 12, best=True)
        .add(tuned(16, code=CACHED), 14, best=True)
    )
    exam = Path(lessons.learn(second.end()).exam_report_path).read_text()
    head, foresaw, wrong, lacked, *_ = exam.split("\n## ")
    assert first.bank_head_after in head
    assert (foresaw[:10], wrong[:12], lacked[:9]) == ("Foresaw: 1", "Got wrong: 1", "Lacked: 1")
    assert ("Cache" in foresaw, "Sort" in wrong, "BATCH_SIZE" in lacked) == (True, True, True)
    assert "candidate, reliability 0.67" in foresaw
    assert lessons.learn(lessons.gain(), exam=False).exam_report_path is None


@pytest.mark.parametrize("says_so", [True, False])
def test_a_false_card_is_retired_within_three_campaigns_whatever_its_past(lessons, says_so):
    for _ in range(5):
        lessons.learn(lessons.gain(SORTED, summary="Sort"))
    [card] = lessons.cards()
    for _ in range(3):
        assert [each.id for each in lessons.served()] == [card.id]
        work = (CODE + "pending.reverse()\n", [card.id]) if says_so else (SORTED, [])
        lessons.learn(lessons.campaign().add(work[0], 10, used=work[1]).end())
    assert lessons.served() == []
    assert [(each.status, len(each.ledger)) for each in lessons.cards()] == [("retired", 8)]


def test_a_card_in_words_alone_is_known_by_an_experiments_summary(lessons):
    lessons.write_card("tip", "# Sort the pending requests\n\nThe router's throughput doubles.\n")
    for _ in range(2):
        lessons.learn(lessons.campaign().add(SORTED, 9, "Sort pending requests").end())
    assert [card.status for card in lessons.cards("gain")] == ["retired"]


def test_being_shown_is_no_evidence(lessons):
    [id_] = lessons.learn(lessons.gain()).cards_created
    shown = Consulted(experiment=1, kind="card", id=id_, title="", how="shown")
    lesson = lessons.learn(lessons.campaign().add(SORTED, 20, best=True).record(shown).end())
    assert lesson.cards_updated == []
    assert f"test: 1\n\n- `{id_}`" in Path(lesson.exam_report_path).read_text()


def test_a_vetoed_experiment_and_its_heirs_are_no_evidence_and_are_not_stored(lessons):
    cheat = CODE + "ANSWERS = 'stolen-answers'\n"
    campaign = (
        lessons.campaign()
        .add(cheat, 90, "Cheat")
        .add(cheat + "x = f(1)\n", 95, parent=1)
        .add(cheat + "x = g(1)\n", 99, parent=2)
    )
    campaign.record(
        Result(experiment=1, status="invalid", reason="it games the evaluator: stolen-answers")
    )
    lessons.learn(campaign.add(CACHED, 12, parent=0, best=True).end())
    assert [card.title for card in lessons.cards()] == ["Cache the backend"]
    assert "stolen-answers" not in everything_in(lessons.bank)


def test_a_gain_that_the_holdout_refused_is_none_and_no_holdout_value_is_stored(lessons):
    lessons.learn(lessons.gain())
    holdout = Evaluation(
        experiment=1,
        purpose="holdout",
        measurement=Measurement(score=7.654321, metrics={"score": 7.654321}),
    )
    campaign = (
        lessons.campaign(holdout_dir="/nowhere")
        .add(CACHED, 12, best=True)
        .add(CACHED + "warm_up(pool)\n", 14, best=True)
    )
    lesson = lessons.learn(campaign.record(holdout).end(False, holdout_score=7.654321))
    assert lesson.cards_created == []
    assert [entry.verdict for entry in lessons.cards()[0].ledger] == ["for", "against"]
    assert "654321" not in everything_in(lessons.bank)


def test_a_better_score_that_breaks_a_constraint_is_a_dead_end(lessons):
    objective = OBJECTIVE.model_copy(
        update={"constraints": (Constraint(metric="size", operator="<", bound=5),)}
    )
    campaign = lessons.campaign({"score": 10, "size": 1}, objective=objective)
    lessons.learn(
        campaign.add(SORTED, {"score": 50, "size": 5}, "Sort")
        .add(CACHED, {"score": 11, "size": 2}, best=True)
        .end()
    )
    assert {card.title: card.header.expects for card in lessons.cards()} == {
        "Sort": "dead end",
        "Cache the backend": "gain",
    }


def test_secrets_and_the_evaluators_files_stay_out(lessons, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "t0ken-of-the-user-123")
    key = "sk-" + "A1b2" * 8
    files = {
        "router.py": f"{CACHED}login('t0ken-of-the-user-123', '{key}')\nDB_PASSWORD = 'hunter-two'\n",
        ".env": "X=dotenv-text\n",
        "kapso_evaluation/a.py": "evaluator-text\n",
    }
    campaign = lessons.campaign(goal=f"{GOAL} with {key}", eval_dir="/nowhere").add(
        SORTED, "AssertionError: expected private-answer"
    )
    lessons.learn(campaign.add(files, 12, f"Log in with {key}", best=True).end())
    stored = everything_in(lessons.bank)
    assert "cached_backend" in stored
    assert [
        text
        for text in (
            "t0ken-of",
            key,
            "hunter-two",
            "dotenv-text",
            "evaluator-text",
            "private-answer",
        )
        if text in stored
    ] == []


@pytest.mark.parametrize(
    ("path", "line", "kept"),
    [
        ("a.py", 'HEADERS = {"Authorization": "Bearer open sesame"}', "Authorization"),
        ("a.py", 'PASSWORD: str = "open sesame"', "PASSWORD"),
        ("a.py", 'call(url="https://a", api_key=b"sesame")', "https://a"),
        ("a.js", "const headers = {'x-api-key': `sesame`}", "x-api-key"),
        ("a.go", 'secret := "sesame"', "secret"),
        ("a.yaml", "password: sesame  # ours", "password"),
        ("a.yaml", "env: {API_TOKEN: sesame}", "API_TOKEN"),
        ("a.ini", "db_password      = open sesame", "db_password"),
        ("run.sh", "export API_TOKEN=sesame", "export"),
        ("a.yaml", "max_token: 512", "512"),
        ("a.py", "token = next(tokens)", "next(tokens)"),
    ],
)
def test_a_credential_beside_the_change_is_masked_however_it_is_written(lessons, path, line, kept):
    campaign = lessons.campaign().add({path: f"{line}\nslow()\n"}, 10)
    lessons.learn(campaign.add({path: f"{line}\nfast()\n"}, 12, parent=1, best=True).end())
    [card] = lessons.cards("gain")
    assert kept in card.diff
    assert "sesame" not in everything_in(lessons.bank)


def test_a_losing_guess_of_the_tuner_is_no_dead_end(lessons):
    lessons.learn(lessons.campaign().add(tuned(2), 5, operator="tune").add(tuned(99), 4).end())
    assert [card.title for card in lessons.cards("dead end")] == ["BATCH_SIZE = 99"]


def test_an_agents_own_figure_is_not_repeated(lessons):
    lessons.learn(lessons.gain(summary="Cache the backend for a 900% speed-up"))
    assert lessons.cards()[0].title == "Cache the backend"


def test_a_journal_at_odds_with_itself_is_not_admitted(lessons):
    head = lessons.learn(lessons.gain(SORTED)).bank_head_after
    campaign = lessons.gain()
    with sqlite3.connect(campaign / ".kapso" / "journal.sqlite") as db:
        db.execute(
            "UPDATE events SET body = replace(body, '12.0', '99.0') WHERE kind = 'evaluation'"
        )
    lesson = lessons.learn(campaign)
    assert (lesson.admitted, lesson.bank_head_after, lesson.cards_created) == (False, head, [])
    assert "not what the evaluator measured" in Path(lesson.lesson_report_path).read_text()
    assert (len(lessons.cards()), Kapso(bank=lessons.bank).memory.store_trajectories) == (1, 1)


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [("| 12.0 |", "| 50.0 |", "not the journal's"), ("| 1 | 0 |", "| 7 | 0 |", "missing")],
)
def test_a_falsified_ledger_is_not_built_on(lessons, old, new, problem):
    [id_] = lessons.learn(lessons.gain()).cards_created
    lessons.write_card(id_, lessons.file(id_).read_text().replace(old, new))
    lesson = lessons.learn(lessons.gain())
    assert not lesson.admitted
    assert problem in lesson.explain()
    assert len(lessons.cards()[0].ledger) == 1


def test_a_stored_trajectory_can_teach_another_bank_unless_it_was_changed(lessons):
    id_ = lessons.learn(lessons.gain()).trajectory_id
    text = (lessons.bank / ".local" / "trajectories" / f"{id_}.json").read_text()

    def learn(name, content):
        other = BankAndCampaigns(lessons.folder, name)
        (other.bank / ".local" / "trajectories").mkdir(parents=True)
        (other.bank / ".local" / "trajectories" / f"{id_}.json").write_text(content)
        return other.learn(id_)

    assert len(learn("same", text).cards_created) == 1
    assert not learn("changed", text.replace("12.0", "99.0")).admitted
    with pytest.raises(InputError, match="newer Kapso"):
        learn("newer", text.replace('"version":1', '"version":2'))
    with pytest.raises(InputError, match="damaged"):
        learn("cut", text[:50])


def test_a_model_words_and_merges_cards_in_one_call_but_changes_no_figure(lessons, serve):
    [known] = lessons.learn(lessons.gain()).cards_created

    def answer(request):
        new = {
            card["title"]: card["id"]
            for card in json.loads(request.text[request.text.index('{\n "goal"') :])["new"]
        }
        cards = [
            {"id": new["Memoise"], "same_as": known},
            {
                "id": new["Sort"],
                "title": "Serve urgent work first",
                "claim": "It gives 99 more.",
                "reliability": 1,
            },
            {"id": new["Sleep"], "claim": "Waiting idles the router.", "same_as": known},
        ]
        return json.dumps({"cards": cards})

    server = serve(answer)
    campaign = (
        lessons.campaign().add(CODE + "time.sleep(delay)\n", 3, "Sleep").add(SORTED, 11, "Sort")
    )
    lesson = lessons.learn(
        campaign.add(
            "import functools\n" + CODE.replace("def", "@functools.cache\ndef"),
            14,
            "Memoise",
            best=True,
        ).end(),
        model="openai:scripted",
    )
    cards = {card.title: card for card in lessons.cards()}
    assert (len(server.requests), lesson.cards_updated) == (1, [known])
    assert [(e.link, e.after) for e in cards["Cache the backend"].ledger] == [
        ("matched", 12),
        ("merged", 14),
    ]
    assert (
        cards["Serve urgent work first"].prose,
        cards["Serve urgent work first"].ledger[0].after,
    ) == ("", 11)
    assert cards["Sleep"].prose == "Waiting idles the router."


@pytest.mark.parametrize(
    "reply", ["I cannot say.", '{"cards": [7, {"id": []}]}', Answer("bad key", status=401)]
)
def test_a_useless_model_leaves_the_plain_wording(lessons, serve, reply):
    serve([reply])
    assert lessons.learn(lessons.gain(), model="openai:scripted").admitted
    assert lessons.cards()[0].title == "Cache the backend"


def test_the_learner_version_selects_the_prompt_and_is_recorded(lessons, serve):
    server = serve(["{}"])
    with pytest.raises(InputError, match="Choose from: v1"):
        lessons.learn(lessons.gain(), learner_version="terse")
    (lessons.bank / "learners").mkdir(parents=True)
    (lessons.bank / "learners" / "terse.md").write_text("Be very terse.")
    lessons.learn(lessons.gain(), learner_version="terse", model="openai:scripted")
    assert server.requests[0].text.strip().startswith("Be very terse.")
    assert [
        json.loads(file.read_text())["learner_version"] for file in lessons.bank.glob("lessons/*")
    ] == ["terse"]


def test_bad_input_is_refused_before_a_bank_is_made(lessons):
    unfinished = lessons.campaign().add(CACHED, 12).record(Launch(goal=GOAL)).root
    gutted = lessons.gain()
    shutil.rmtree(gutted / ".git")
    for source, options, message in [
        ("nothing", {}, "neither"),
        (lessons.folder, {}, "holds no campaign"),
        (unfinished, {}, "has not ended"),
        (gutted, {}, "lacks a part"),
        (lessons.gain(), {"trajectory_id": "../up"}, "cannot be a trajectory_id"),
        (lessons.gain(), {"push": True}, "no origin"),
    ]:
        with pytest.raises(InputError, match=message):
            lessons.learn(source, **options)
    memory = Kapso(bank=lessons.bank).memory
    assert (memory.bank_head, memory.store_trajectories, lessons.bank.exists()) == (
        None,
        None,
        False,
    )
    with pytest.raises(InputError, match="holds something else"):
        Kapso(bank=lessons.folder).learn(lessons.gain(), quiet=True)


def test_windows_files_teach_the_same_lesson(lessons):
    def saved(code):
        return "\ufeff" + code.replace("\n", "\r\n")

    def campaign(form):
        made = lessons.campaign(code=form(CODE)).add(form(CACHED), 12, best=True)
        return made.add(form(tuned(32, code=CACHED)), 14, best=True).end()

    created = lessons.learn(campaign(str)).cards_created
    again = lessons.learn(campaign(saved))
    assert (len(created), again.cards_created, sorted(again.cards_updated)) == (
        2,
        [],
        sorted(created),
    )
