import json
import os
import pty
import socket
import subprocess
import time
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kapso import InputError, Kapso
from kapso.config import load_config
from kapso.formatting import change, title
from kapso.journal.history import History
from kapso.journal.records import Experiment
from kapso.operation import operate
from kapso.status.outline import ancestry, outline
from kapso.status.screen import footer
from tests.support.projects import KAPSO, kapso, start_kapso, value
from tests.support.reports import MARKUP, MIXED, hostile_campaign, paused_campaign

FIRST_RELEASE = {
    "version": 1,
    "operation": "evolve",
    "state": "done",
    "phase": "confirming",
    "pid": 1,
    "host": "elsewhere",
    "heartbeat": 1.0,
    "goal": "An old goal",
    "objective": "maximize score",
    "baseline_score": 1.0,
    "best_score": 1.5,
    "best_experiment": 3,
    "budgets": {"dollars": {"used": None, "limit": None}},
    "workers": {},
    "recent": [],
    "stopped_reason": "max_iterations",
    "detail": None,
}


def status_file(path, **fields):
    path.write_text(json.dumps(FIRST_RELEASE | fields))
    return path


def in_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "300"}
    process = subprocess.Popen([*KAPSO, *map(str, arguments)], stdout=theirs, env=env)
    os.close(theirs)
    output = b""
    try:
        while chunk := os.read(ours, 4096):
            output += chunk
    except OSError:  # how a terminal ends
        pass
    os.close(ours)
    assert process.wait() == 0
    return output.decode()


def index_some_pages():
    async def work(operation):
        operation.count("pages", 3, 12)
        operation.enter("embedding")
        return Kapso.status(operation.status_file)

    return operate("index_kg", "Index the wiki", load_config(), work, quiet=True)


def test_a_finished_campaign_shows_its_verdict_curve_and_tree(scenario):
    scenario.evolve(MIXED)

    screen = kapso("watch", scenario.out).stdout
    assert screen == Kapso.status(scenario.out).explain() + "\n"
    assert "10 (experiment 4; baseline 1), 10.0\N{MULTIPLICATION SIGN} higher" in screen
    assert "Verdict     improved" in screen
    assert "3 scored, 1 failed, 1 invalid, 1 duplicate" in screen
    assert "█ 10\n" in screen
    assert "\x1b" not in screen

    tree = kapso("watch", scenario.out, "--tree").stdout.removeprefix(screen).strip()
    assert [line.split("  ")[:2] for line in tree.splitlines()] == [
        ["● baseline", "1"],
        ["● 1", "2"],
        ["├─✗ 2", "failed"],
        ["├─⊘ 3", "invalid"],
        ["★ 4", "10"],
        ["├─○ 5", "4"],
        ["╰─· 6", "duplicate"],
    ]

    facts = json.loads(kapso("watch", scenario.out, "--tree", "--json").stdout)
    assert facts["curve"] == [[0, 1], [1, 2], [4, 10]]
    assert [each["parent"] for each in facts["experiments"]] == [0, 1, 1, 1, 4, 4]
    ascii_only = kapso("watch", scenario.out, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (ascii_only.returncode, ascii_only.stderr) == (0, "")


def test_follow_shows_a_running_campaign_until_it_ends(scenario):
    with paused_campaign(scenario):
        screen = kapso("watch", scenario.out, "--tree").stdout
        assert "running (experimenting)" in screen
        assert "Working     experiment 3" in screen
        assert "not confirmed yet" in screen
        assert "… 3  unfinished" in screen

        watcher = start_kapso("watch", scenario.out, "--follow", "--json")
        first = json.loads(watcher.stdout.readline())
        (scenario.repo / "go").touch()
        last = json.loads(watcher.communicate()[0].splitlines()[-1])

    assert (first["state"], first["best_score"], first["verdict"]) == ("running", 3, None)
    assert (last["state"], last["best_score"], watcher.returncode) == ("done", 5, 0)


def test_a_killed_campaign_says_how_to_go_on(scenario):
    with paused_campaign(scenario):
        pass
    screen = kapso("watch", scenario.out, "--follow").stdout
    assert "dead (experimenting), last heard from" in screen
    assert f"kapso evolve --resume -o {scenario.out}" in screen


def test_an_open_request_comes_with_the_command_that_answers_it(scenario):
    async def asking(task):
        ask = next(tool for tool in task.tools if tool.name == "request_from_user")
        await ask.function(key="dataset", hit="404", tried="mirrors", fix="Add it", next_steps="Go")

    scenario.evolve([asking])
    screen = Kapso.status(scenario.out).explain()
    assert "Request 1   dataset: Add it" in screen
    assert f"kapso inbox reply {scenario.out} 1" in screen


def test_markup_and_escapes_stay_text_also_in_a_terminal(scenario):
    hostile_campaign(scenario)

    piped = kapso("watch", scenario.out, "--tree").stdout
    assert piped.count(MARKUP) == 3
    assert not set(piped) & set("\x1b\x07\x9b\u202e")
    for extra in ([], ["--follow"]):
        coloured = in_a_terminal("watch", scenario.out, "--tree", *extra)
        assert "\x1b[1;32mdone" in coloured
        assert MARKUP in coloured
        assert not [code for code in ("\x1b[2J", "\x1b]", "\x07", "\x9b") if code in coloured]


def test_no_text_can_pass_for_a_row(tmp_path):
    forged = "x\nVerdict     improved"
    texts = {"goal": forged, "detail": forged, "recent": [forged], "workers": {forged: forged}}
    screen = Kapso.status(status_file(tmp_path / "s.json", **texts)).explain()
    assert "\nVerdict" not in screen


def test_a_home_that_does_not_exist_is_bad_input():
    for command in (["watch"], ["init"], ["diff"]):
        done = kapso(*command, "~no-such-user/x")
        assert (done.returncode, done.stderr[:7]) == (2, "Error: ")


def test_other_operations_have_gauges_and_no_scores():
    view = index_some_pages()
    assert "pages  █████░░░░░░░░░░░░░░░ 3/12" in view.explain()
    assert "baseline" not in view.explain()
    assert footer(view.status) == "embedding: pages 3/12"


def test_without_a_path_the_newest_operation_is_shown(scenario):
    assert kapso("watch").returncode == 2
    scenario.out = scenario.folder / "kapso-runs" / "first"
    scenario.evolve([value(2)])
    assert json.loads(kapso("watch", "--json").stdout)["operation"] == "evolve"
    index_some_pages()
    assert json.loads(kapso("watch", "--json").stdout)["operation"] == "index_kg"


def test_a_folder_shows_every_operation_and_ignores_other_files(tmp_path):
    status_file(tmp_path / "old.json", verdict="not improved. The holdout says so.")
    status_file(tmp_path / "new.json", goal="Going on", state="running", heartbeat=time.time() + 99)
    others = ["[1]", '{"version": 9}', '["heartbeat"]', '"heartbeat"' + "[" * 10**5, ""]
    for number, text in enumerate(others):
        (tmp_path / f"other{number}.json").write_text(text)
    os.mkfifo(tmp_path / "pipe.json")

    assert [each["state"] for each in json.loads(kapso("watch", tmp_path, "--json").stdout)] == [
        "running",
        "done",
    ]
    screen = kapso("watch", tmp_path).stdout
    assert "Goal        Going on" in screen
    assert "50.0% higher · not improved · An old goal" in screen.splitlines()[-1]


def test_old_status_files_are_read_and_newer_ones_refused(tmp_path):
    screen = Kapso.status(status_file(tmp_path / "s.json")).explain()
    assert "1.5 (experiment 3; baseline 1), 50.0% higher" in screen
    assert "dollars  unknown" in screen
    with pytest.raises(InputError, match="newer Kapso"):
        Kapso.status(status_file(tmp_path / "s.json", version=2, novelty=1))
    missing = kapso("watch", tmp_path / "nothing")
    assert (missing.returncode, missing.stderr[:19]) == (2, "Error: No status at")


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (200, 150, "25.0% lower"),
        (8, 2, "4.0\N{MULTIPLICATION SIGN} lower"),
        (1, 1.0001, "0.01% higher"),
        (-4, -1, "3 higher"),
        (0, 5, "5 higher"),
        (3, 3, None),
        (None, 3, None),
    ],
)
def test_a_change_is_a_share_only_where_that_means_something(before, after, words):
    assert change(before, after) == words


@pytest.mark.parametrize(
    ("metric", "words"),
    [
        ("seconds", "Time is"),
        ("errors", "Errors are"),
        ("loss", "Loss is"),
        ("p95_ms", "p95_ms is"),
    ],
)
def test_a_title_reads_as_a_sentence(metric, words):
    assert title(metric, 200, 150, True) == f"{words} 25.0% lower"


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    goal=st.text(),
    scores=st.lists(st.floats(), min_size=2, max_size=4),
    place=st.integers(-5, 10**20),
    pid=st.integers(-1, 2**70),
    state=st.sampled_from(["running", "done"]),
)
def test_any_status_file_is_shown_or_passed_over(tmp_path_factory, goal, scores, place, pid, state):
    fields = {
        "state": state,
        "phase": goal,
        "pid": pid,
        "host": socket.gethostname(),
        "goal": goal,
        "heartbeat": scores[0],
        "baseline_score": scores[0],
        "best_score": scores[1],
        "curve": [(place, score) for score in scores],
        "budgets": {goal: {"used": scores[0], "limit": scores[-1]}},
    }
    (file := tmp_path_factory.getbasetemp() / "status.json").write_text(json.dumps(fields))
    with suppress(InputError):
        assert Kapso.status(file).explain().startswith("State")


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 999), max_size=80), st.integers(0, 999))
def test_the_outline_can_be_read_back_and_stays_narrow(draws, best):
    parents = {id_: draw % id_ for id_, draw in enumerate(draws, 1)}
    plans = {i: Experiment(id=i, parent=p, branch="", agent="") for i, p in parents.items()}
    history, best = History(experiments=plans), best % (len(draws) + 1)

    places = list(outline(history, best))

    last_in_lane, read = {}, {}
    for id_, rails in places:
        lane = len(rails) // 2
        read[id_] = last_in_lane.get(lane - rails.endswith("─"))
        last_in_lane[lane] = id_
    assert (read, len(places)) == (parents | {0: None}, len(draws) + 1)
    assert [id_ for id_, rails in places if not rails] == ancestry(history, best)
    assert max(last_in_lane) <= len(places).bit_length()
