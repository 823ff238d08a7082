import json
import re
import shutil
import tarfile
from html.parser import HTMLParser
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from kapso import SolutionResult
from kapso.journal.history import History
from kapso.journal.objective import Objective
from kapso.journal.records import Consulted, Evaluation, Experiment, Hint, Measurement, Result
from kapso.models.usage import Usage
from kapso.report.data import report_data
from kapso.report.gains import Gains
from tests.support.projects import PROJECT, fingerprint, kapso, value, write
from tests.support.reports import (
    BROKEN,
    MARKUP,
    MIXED,
    hostile_campaign,
    paused_campaign,
    record,
    served,
    transcribe,
)


def experiments(data):
    return {each["id"]: each for each in data["experiments"]}


def tags(html):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append(tag)
    parser.feed(html)
    return found


def get(url, path="", host=None):
    address = urlsplit(url)
    connection = HTTPConnection(address.netloc)
    target = path if path.startswith("/") else address.path + path
    connection.request("GET", target, headers={"Host": host or address.netloc})
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def test_the_report_tells_the_whole_campaign_and_leaves_it_untouched(scenario):
    result = scenario.evolve(MIXED)
    moved = shutil.move(scenario.out, scenario.folder / "moved #1?")
    before = fingerprint(moved)

    done = kapso("report", moved)
    data = json.loads(kapso("report", moved, "--json").stdout)

    assert fingerprint(moved) == before
    assert done.stdout.endswith(f"higher. The report is in {moved}-report.html\n")
    verdict, by_id = data["verdict"], experiments(data)
    assert (verdict["improved"], verdict["final_score"], data["best"]) == (True, 10, 4)
    for each in result.metadata["experiments"]:
        assert [by_id[each["id"]][key] for key in ("status", "score", "parent")] == [
            each[key] for key in ("status", "score", "parent")
        ]
    assert "ZeroDivisionError" in by_id[2]["reason"]
    assert "-VALUE = 2\n+VALUE = 10" in data["details"]["4"]["diff"]["files"][0]["text"]
    assert "-VALUE = 1\n+VALUE = 10" in data["details"]["4"]["whole_diff"]["files"][0]["text"]
    assert [(step["experiments"], step["share"]) for step in data["gains"]] == [
        ([1], 1 / 9),
        ([4], 8 / 9),
    ]


def test_gains_of_a_minimised_metric_are_positive_and_a_repair_joins_its_idea(scenario):
    files = PROJECT | value(100)
    config = {"modes": {"GENERIC": {"search_strategy": {"params": {"operators": ["debug"]}}}}}
    options = {"mode": "GENERIC", "workers": 1, "config": config}
    scenario.evolve([value(90), BROKEN, value(60)], files, "Minimize the score", **options)

    data = report_data(scenario.out)
    assert data["verdict"]["title"] == "Score is 40.0% lower"
    assert [(s["experiments"], s["gain"], s["share"]) for s in data["gains"]] == [
        ([1], 10, 0.25),
        ([2, 3], 30, 0.75),
    ]


def test_under_noise_a_step_is_measured_by_all_its_runs(scenario):
    calls = iter(range(10**6))

    def noisy(context):
        level = float((context.workspace_dir / "solution.py").read_text().split()[-1])
        return level + (-1, 0, 1)[next(calls) % 3]

    scenario.evolve([value(50)], iteration_evaluator=noisy)

    data = report_data(scenario.out)
    (step,), winner = data["gains"], experiments(data)[1]
    assert (data["noise"], step["within_noise"]) == ("noisy", False)
    assert winner["runs"] > 3
    assert step["after"] == winner["mean"] == pytest.approx(50, abs=0.6)


@pytest.mark.parametrize(("step", "within_noise"), [(1, True), (6, False)])
def test_a_step_no_larger_than_the_noise_is_marked(step, within_noise):
    history = History(experiments={1: Experiment(id=1, parent=0, branch="", agent="")})
    for id_ in (0, 1):
        for offset in (2, -1, 0, -1):
            run = Measurement(score=10 + id_ * step + offset)
            history.add_evaluation(Evaluation(experiment=id_, purpose="duel", measurement=run))
            history.results.setdefault(id_, Result.of(id_, run))

    (found,) = Gains(Objective(metric="score", direction="maximize"), history).steps(1)
    assert (found["before"], found["gain"], found["within_noise"]) == (10, step, within_noise)


def test_a_failed_baseline_has_no_score_and_no_share(scenario):
    scenario.evolve([value(5)], PROJECT | BROKEN, "Fix the code. Maximize the score.")
    data = report_data(scenario.out)
    assert (data["verdict"]["baseline_score"], data["verdict"]["change"]) == (None, None)
    assert (data["gains"][0]["gain"], data["gains"][0]["share"]) == (None, None)


def test_a_gain_that_fails_the_holdout_is_no_improvement_and_nothing_hidden_is_shown(
    scenario, monkeypatch
):
    secret, key = "hunter2-0451-sesame", "ghp_" + "a1" * 18
    monkeypatch.setenv("DEPLOY_TOKEN", secret)
    hidden = "import solution\nprint('holdout-only words')\nprint('score:', -solution.VALUE)\n"
    holdout = write(scenario.folder / "hidden", {"evaluate.py": hidden})
    files = PROJECT | {"solution.py": f"# {key}\nVALUE = 1\n"}
    steps = [{"solution.py": f"# {key}\nVALUE = 2\n"}, {".env": "PIN=dotenv-words\n"}]
    scenario.evolve(
        steps,
        files,
        f"Maximize the score; log in with {secret}",
        direction="maximize",
        holdout_dir=holdout,
    )
    record(scenario.out, Hint(key="a", text=f"use {secret}"))

    data, page = report_data(scenario.out), kapso("report", scenario.out, "-o", "-").stdout

    assert (data["verdict"]["title"], data["verdict"]["holdout_score"]) == ("No improvement", -2)
    assert "+VALUE = 2" in page
    for private in (secret, key, "holdout-only", "dotenv-words", str(scenario.folder)):
        assert private not in page


def test_costs_hints_and_sources_have_their_place_in_time(scenario):
    async def paid(task):
        task.meter.record(Usage(model_calls=1, cost_usd=0.25))
        return value(task.id + 1)

    scenario.evolve([paid, paid])
    uses = [(1, "shown"), (2, "shown"), (2, "used"), (2, "used")]
    cards = [Consulted(experiment=i, kind="card", id="c", title="T", how=how) for i, how in uses]
    record(scenario.out, Hint(key="a", text="Try more"), *cards)

    data = report_data(scenario.out)
    assert [each["ended"]["dollars"] for each in data["experiments"]] == [0, 0.25, 0.5]
    assert (data["hints"][0]["text"], data["hints"][0]["given"]["experiments"]) == ("Try more", 2)
    assert [(each["shown"], each["used"]) for each in data["references"]] == [([1, 2], [2])]


def test_a_running_and_a_killed_campaign_claim_nothing(scenario):
    with paused_campaign(scenario):
        (lock := scenario.out / ".git/index.lock").touch()
        running = report_data(scenario.out)
    journal = scenario.out / ".kapso/journal.sqlite"
    before = journal.read_bytes()
    killed = report_data(scenario.out)

    assert (running["state"], killed["state"]) == ("running", "dead")
    assert (lock.exists(), journal.read_bytes()) == (True, before)
    for data in (running, killed):
        assert (data["verdict"]["improved"], data["spent"]["cost_usd"]) == (None, None)
        assert data["verdict"]["title"].startswith("Score looks 3.0")
        assert experiments(data)[3]["status"] == "unfinished"
        assert "+VALUE = 3" in data["details"]["2"]["diff"]["files"][0]["text"]


def test_there_is_a_report_before_the_baseline_is_measured(scenario):
    seen = []
    scenario.evolve([value(2)], on_status=lambda _: seen.append(report_data(scenario.out)))
    first = seen[0]
    assert (first["verdict"]["title"], first["objective"]) == ("No score yet", None)
    assert [each["status"] for each in first["experiments"]] == ["unfinished"]


def test_long_texts_are_cut_with_a_note_and_the_best_is_kept_in_full(scenario, monkeypatch):
    async def wordy(task):
        for turn in range(3000 if task.id == 1 else 30):
            task.transcribe(json.dumps({"type": "reply", "text": f"turn {turn} " + "word " * 50}))
        (task.worktree / "blob.bin").write_bytes(bytes([0, task.id]))
        (task.worktree / "table.txt").write_text(f"row of {task.id}\n" * 20_000)
        return value(10 - task.id)

    monkeypatch.setattr("kapso.report.data.EXPERIMENTS_IN_FULL", 3)
    scenario.evolve([wordy] * 4)

    details = report_data(scenario.out)["details"]
    best, loser = details["1"], details["2"]
    assert [file["note"] for file in best["diff"]["files"]] == ["binary", None, "cut"]
    turns = [turn["text"] for turn in best["transcript"]["turns"]]
    assert (turns[0][:7], turns[-1][:9], best["transcript"]["cut"]) == (
        "turn 0 ",
        "turn 2999",
        True,
    )
    assert 50_000 < len(json.dumps(best)) < 600_000
    assert len(json.dumps(loser)) < 6000
    assert loser["transcript"]["cut"]


def test_each_programs_log_reads_as_turns(scenario):
    scenario.evolve([value(2)])
    call = {"type": "tool_use", "id": "t1", "name": "Bash", "input": {"command": "ls"}}
    events = [
        {"type": "system", "session_id": "s1"},
        {"type": "assistant", "message": {"content": [{"type": "text", "text": "Hm."}, call]}},
        {"type": "item.completed", "item": {"command": "pwd", "aggregated_output": "here"}},
        {"type": "tool", "name": "read", "arguments": {"path": "a.py"}, "output": "x = 1"},
    ]
    transcribe(scenario.out, 1, *map(json.dumps, events), "plain", '{"type": "torn', '{"a": 1}')

    turns = report_data(scenario.out)["details"]["1"]["transcript"]["turns"]
    assert [(turn["kind"], turn["text"]) for turn in turns] == [
        ("assistant", "Hm.\nBash\ncommand: ls"),
        ("item.completed", "pwd\nhere"),
        ("tool", "read\npath: a.py\nx = 1"),
        ("output", 'plain\n{"type": "torn\n{"a": 1}'),
    ]


def test_a_campaign_of_the_first_release_has_a_report(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "stored/campaign-v1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    data = report_data(tmp_path / "campaign")
    assert (data["state"], data["verdict"]["improved"]) == ("done", True)
    assert data["details"][str(data["best"])]["whole_diff"]["files"]


def test_without_its_git_repository_only_the_diffs_are_missing(scenario):
    scenario.evolve([value(2)])
    shutil.rmtree(scenario.out / ".git")
    (scenario.out / ".kapso/status.json").unlink()
    data = report_data(scenario.out)
    assert (data["state"], data["best"], data["details"]["1"]["diff"]) == ("done", 1, None)


def test_markup_makes_no_element_in_the_page_or_the_notebook(scenario):
    card = hostile_campaign(scenario)._repr_html_()
    page = kapso("report", scenario.out, "-o", "-").stdout

    assert tags(page).count("script") == 2
    assert "img" not in tags(page) + tags(card)
    assert "&lt;img src=x" in card
    assert "\x1b" not in card + page
    embedded = json.loads(re.search(r'id="campaign">(.*?)</script>', page)[1])
    assert MARKUP in embedded["goal"]
    assert "\\u202e" in embedded["details"]["1"]["diff"]["files"][-1]["text"]


def test_the_notebook_draws_the_delivered_score_and_not_a_higher_one_that_did_not_count(scenario):
    evaluator = "import solution\nprint('score:', solution.VALUE)\nprint('size:', solution.VALUE)\n"
    files, goal = PROJECT | {"evaluate.py": evaluator}, "Maximize the score, keeping size under 100"
    card = scenario.evolve([value(1.5), value(777)], files, goal)._repr_html_()

    assert "Score is 50.0% higher" in card
    assert re.findall(r">([\d.]+)</text>", card) == ["1", "1.5"]
    assert "by hand" in SolutionResult(goal="by hand", code_path="here")._repr_html_()


def test_the_server_answers_only_its_own_address(scenario):
    scenario.evolve([value(2)])
    with served(scenario.out) as (url, server):
        port = urlsplit(url).port
        assert urlsplit(url).hostname == "127.0.0.1"
        assert "connect-src 'self'" in get(url)[1]
        assert json.loads(get(url, "campaign.json", host="localhost:9000")[1])["best"] == 1
        assert "+VALUE = 2" in get(url, "1.json")[1]
        assert json.loads(get(url, "99.json")[1])["diff"] is None
        assert [get(url, path)[0] for path in ("/", "/guess/", "../.kapso/status.json")] == [
            403,
            403,
            404,
        ]
        assert get(url, host=f"localhost.example:{port}")[0] == 403
        taken = kapso("report", scenario.out, "--serve", "--port", port)
        shutil.rmtree(scenario.out)
        assert get(url, "campaign.json")[0] == 503
    assert (taken.returncode, server.returncode) == (2, 0)


def test_bad_input_gets_one_clear_error(scenario):
    scenario.evolve([value(2)])
    for arguments, words in [
        ([scenario.repo], "holds no campaign"),
        ([scenario.out, "-o", scenario.repo], "Cannot write"),
        ([scenario.out, "--serve", "-o", "a.html"], "writes no file"),
        ([scenario.out, "--port", 8000], "Add --serve"),
    ]:
        done = kapso("report", *arguments)
        assert (done.returncode, words in done.stderr, done.stderr.count("\n")) == (2, True, 1)
