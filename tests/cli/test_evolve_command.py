"""`kapso evolve` as a program: its output, its exit status and its refusals."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.kills import COUNTING_AGENT
from tests.support.model_server import Answer, ScriptedServer
from tests.support.projects import PROJECT, fingerprint, kapso, write

JSON_KEYS = {
    *("goal", "code_path", "metric", "direction", "target", "baseline_score", "final_score"),
    *("score_interval", "holdout_score", "improved", "succeeded", "stopped_reason", "cost_usd"),
    *("model_calls", "evaluations", "requests", "experiments"),
}


def test_json_goes_to_stdout_and_progress_to_stderr(scenario):
    done = kapso(*scenario.command_line(COUNTING_AGENT))
    result = json.loads(done.stdout)

    assert done.returncode == 0
    assert result.keys() >= JSON_KEYS
    assert [each["id"] for each in result["experiments"]] == list(range(1, 11))
    assert (result["target"], result["holdout_score"], result["cost_usd"]) == (None, None, None)
    for expected in ("maximize score", "10 experiments", "evaluate.py", "Experiment 10: scored 11"):
        assert expected in done.stderr


def test_a_missed_target_exits_with_3(scenario):
    write(scenario.folder, {"goal.txt": "\ufeffGet the score\r\nabove 50\r\n"})
    write(scenario.repo, PROJECT)
    done = kapso(
        "evolve",
        "-f",
        "goal.txt",
        "--initial-repo",
        "repo",
        "-i",
        1,
        "--agent-command",
        COUNTING_AGENT,
    )
    assert done.returncode == 3
    assert "target 50 missed" in done.stdout


@pytest.mark.parametrize(
    ("options", "files", "named"),
    [
        (["--data-dir", "nowhere"], {}, "nowhere does not exist"),
        (["--eval-dir", "repo/evaluate.py"], {}, "is a file"),
        (["--link", "nowhere"], {}, "nowhere does not exist"),
        (["--eval-command", "no-such-program"], {}, "no-such-program"),
        ([], {"evaluate.py": "def broken(:"}, "SyntaxError"),
        ([], {"evaluate.py": "print('all good')"}, "score"),
        (["-g", "Improve it"], {"evaluate.py": "print('value: 3')"}, "--maximize"),
        (["--maximize", "--minimize"], {}, "Choose one"),
        (["-a", "gpt"], {}, "builtin"),
        (["-m", "FAST"], {}, "MINIMAL"),
        (["--model", "nonsense"], {}, "provider"),
        (["--editable", "!"], {}, "not a glob"),
        (["-i", "0"], {}, "max_iterations"),
        (["--target", "nan"], {}, "target"),
        (["--time-budget-minutes", "1", "--finalization-reserve-minutes", "2"], {}, "reserve"),
        (
            ["--config", "repo/c.yaml"],
            {"c.yaml": "budget: {max_iteration: 3}"},
            "budget.max_iteration ",
        ),
        (["--config", "repo/c.yaml"], {"c.yaml": "budget: [\n"}, "not valid YAML"),
        (["--config", "repo/c.yaml"], {"c.yaml": "budget: {}\nbudget: {}"}, "set twice"),
        (["--config", "nowhere.yaml"], {}, "nowhere.yaml"),
        (["--resume"], {}, "no campaign"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(scenario, options, files, named):
    done = kapso(*scenario.command_line("touch ran", *options, files=PROJECT | files))
    assert (done.returncode, done.stdout) == (2, "")
    assert named in done.stderr.partition("Error: ")[2]
    assert "src/kapso/" not in done.stderr
    assert not scenario.out.exists()


def test_an_output_folder_with_files_or_a_campaign_is_left_alone(scenario):
    before = fingerprint(write(scenario.out, {"thesis.txt": "years of work"}))
    assert "not empty" in kapso(*scenario.command_line(COUNTING_AGENT)).stderr
    assert fingerprint(scenario.out) == before

    write(scenario.out, {"thesis.txt": None})
    assert kapso(*scenario.command_line(COUNTING_AGENT, "-i", 1)).returncode == 0
    assert "--resume" in kapso(*scenario.command_line(COUNTING_AGENT)).stderr
    assert (scenario.out / "solution.py").read_text() == "VALUE = 2\n"


def test_a_wrong_key_stops_at_once_and_costs_no_experiment(scenario):
    write(scenario.repo, PROJECT)
    launch = [
        "-g",
        "Maximize the score",
        "--initial-repo",
        "repo",
        "--model",
        "openai:any",
        "-i",
        1,
    ]
    replies = [Answer("Incorrect API key", status=401), "```python\nVALUE = 2\n```"]
    with ScriptedServer(replies) as server:
        env = os.environ | server.env
        done = kapso("evolve", *launch, "-m", "MINIMAL", "-o", "out", "--json", env=env)
        result = json.loads(done.stdout)
        assert (done.returncode, len(server.requests)) == (1, 1)
        assert (result["stopped_reason"], result["experiments"]) == ("agent_unavailable", [])
        assert "OPENAI_API_KEY" in done.stderr

        result = json.loads(kapso("evolve", "--resume", "-o", "out", "--json", env=env).stdout)
    assert (result["final_score"], result["model_calls"], result["cost_usd"]) == (2, 1, None)


def test_three_crashes_in_a_row_stop_the_campaign(scenario):
    agent = f'test "$KAPSO_EXPERIMENT" != 2 && echo out of order && exit 5; {COUNTING_AGENT}'
    done = kapso(*scenario.command_line(agent, "--workers", 1))
    result = json.loads(done.stdout)
    assert [each["status"] for each in result["experiments"]] == [
        "failed",
        "scored",
        *["failed"] * 3,
    ]
    assert (done.returncode, result["stopped_reason"], result["final_score"]) == (
        1,
        "agent_unavailable",
        3,
    )
    assert "out of order" in done.stderr.partition("Error: ")[2]


@pytest.mark.parametrize("start", ["import kapso.cli", "from kapso import Kapso; Kapso()"])
def test_start_up_loads_none_of_the_engine(start):
    script = f"{start}\nimport sys\nprint(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True
    ).stdout.split()
    assert "kapso" in loaded
    assert not {"kapso.campaign", "pydantic_ai", "optuna", "pygit2", "asyncio"} & set(loaded)
