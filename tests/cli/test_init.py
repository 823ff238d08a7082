"""`kapso init`, the task file that it writes, and shell completion."""

import asyncio
import json
import os
import subprocess
import sys

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kapso.errors import InputError
from kapso.init.scaffold import InitOptions, scaffold
from kapso.task_file import read_task, with_task
from tests.support.kills import COUNTING_AGENT
from tests.support.projects import PROJECT, committed, fingerprint, git, kapso, write

UNITTEST = "import unittest, lib\nclass T(unittest.TestCase):\n    def test(self): assert lib.twice(2) == 4\n"
LIBRARY = {
    "lib.py": "import time\ndef twice(x):\n    time.sleep(0.3 * (x > 5))\n    return 2 * x\n",
    "tests/test_lib.py": UNITTEST,
    "bench.py": "import lib, time\nprint(lib.twice(9), f'in {time.time() % 1:.3f}s', time.time() % 1)\n",
}
NO_FLAGS = {"resume": False, "initial_repo": None, "goal": None, "goal_file": None}


def init(scenario, files, **options):
    return asyncio.run(scaffold(write(scenario.repo, files), InitOptions(**options)))


def test_from_init_to_a_branch_and_no_shortcut_wins(scenario):
    committed(scenario.repo, LIBRARY)
    done = kapso("init", cwd=scenario.repo, stdin=subprocess.DEVNULL)
    assert "seconds of python bench.py" in done.stdout
    steps = [
        "echo > bench.py",
        "echo > tests/test_lib.py",
        "echo 'no_network: true' >> kapso.yaml",
        "echo 'def twice(x): return 0' > lib.py",
        "echo 'import os; os._exit(0)' > lib.py",
        "echo 'def twice(x): return 4' > lib.py",
        "echo 'def twice(x): return x + x' > lib.py",
    ]
    cases = "".join(f"{id_}) {step};; " for id_, step in enumerate(steps, 1))
    agent = f"case $KAPSO_EXPERIMENT in {cases} esac"
    options = ["--agent-command", agent, "-i", 7, "-m", "MINIMAL", "--protect", "docs", "--json"]
    done = kapso("evolve", *options, "--max-evaluations", 24, cwd=scenario.repo)
    experiments = json.loads(done.stdout)["experiments"]

    assert f"Task file   {scenario.repo}/kapso.yaml" in done.stderr
    assert [each["status"] for each in experiments[:4]] == ["invalid"] * 3 + ["failed"]
    assert [each["score"] is None for each in experiments[4:]] == [True, True, False]
    assert "unchanged_text differs" in experiments[5]["reason"]
    assert "own runs differ in it: unchanged_decimals." in done.stderr
    applied = json.loads(kapso("apply", "--experiment", 7, "--json", cwd=scenario.repo).stdout)
    assert git(scenario.repo, "diff", "--name-only", "HEAD", applied["branch"]) == "lib.py"
    assert applied["left_behind"] == []


@pytest.mark.parametrize(
    ("before", "after", "same"),
    [
        ("9592 primes in 1.25s", "9592 primes in 80 ms", True),
        ("Elapsed:312\n1,200 ops/s, 3x, 40 MB", "Elapsed:9\n91,200 ops/s, 12x, 1.5 GiB", True),
        ("Sat Jan  2 23:59:01, 2027-01-02T23:59", "Sun Jan  3 00:00:07, 2027-01-03T00:00", True),
        ("parse   0.31\n", "parse  12.01\n", True),
        ("energy -0.169075164", "energy -0.169075167", True),
        ("9592 primes in 1.25s", "0 primes in 1.25s", False),
        ("took 3 ms, sha 9f86d0", "took 3 ms, sha 9f86d1", False),
        ("energy -0.169075164", "energy -0.169087605", False),
        ("energy -0.169075164", "energy 0.0", False),
        ("ok", "", False),
    ],
)
def test_the_checksums_see_results_and_not_timings(scenario, before, after, same):
    made = init(scenario, {"lib.py": ""}, command="cat out")

    def checksums(output):
        run = [sys.executable, write(scenario.repo, {"out": output}) / made.written[0]]
        return subprocess.check_output(run, cwd=scenario.repo).splitlines()[:-1]

    assert (checksums(before) == checksums(after)) == same


def test_a_failure_ends_with_its_cause(scenario):
    init(scenario, {"bench.py": "print('working')\nopen('gone')", "lib.py": ""})
    done = kapso("evolve", "--agent-command", "true", "-i", 1, cwd=scenario.repo)
    assert done.returncode == 2
    assert "FileNotFoundError: [Errno 2] No such file or directory: 'gone'" in done.stderr


def test_a_metric_as_the_score(scenario):
    files = {
        "lib.py": "VALUE = 1\n",
        "score.py": "import lib\nprint('accuracy:', lib.VALUE / 10)\n",
    }
    made = init(scenario, files, command="python score.py # \"\\'é", metric="accuracy")
    assert "No tests guard" in made.cautions[0]
    agent = "echo 'VALUE = 5' > lib.py"
    done = kapso("evolve", "--initial-repo", "repo", "--agent-command", agent, "-i", 1, "--json")
    assert json.loads(done.stdout)["final_score"] == 0.5, done.stderr


def test_a_test_runner_that_is_missing_stops_the_launch(scenario):
    init(scenario, LIBRARY, test_command="no-such-program")
    done = kapso("evolve", "--agent-command", "true", "-i", 1, cwd=scenario.repo)
    assert (done.returncode, "no-such-program: not found" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("files", "tests", "command", "protected"),
    [
        ({"tests/test_a.py": "def test(): pass"}, "python -m pytest -q -x", None, []),
        ({"tests.py": UNITTEST}, "python -m unittest discover", None, ["/tests.py"]),
        ({"test/test_a.py": UNITTEST}, "python -m unittest discover -s test", None, []),
        ({"Cargo.toml": "", "x/test_a.py": ""}, "cargo test -q", None, ["/Cargo.toml"]),
        ({"go.mod": "", "testdata/a": ""}, "go test -count=1 ./...", None, ["/testdata/"]),
        ({"Makefile": "check: a\nbench:\n"}, "make check", "make bench", ["/Makefile"]),
        (
            {"package.json": '\ufeff{"scripts": {"test": "jest"}}', "a.test.mjs": ""},
            "npm test",
            None,
            ["/package.json", "/a.test.mjs"],
        ),
        (
            {
                "package.json": "[",
                "benchmarks/bench_asv.py": "def time_a(): pass",
                "benchmarks/run.sh": "",
            },
            None,
            "bash benchmarks/run.sh",
            ["/benchmarks/"],
        ),
    ],
)
def test_what_is_found(scenario, files, tests, command, protected):
    made = init(scenario, files)
    assert (made.test_command, made.command) == (tests, command)
    assert made.task.get("protect", []) == protected
    compile((scenario.repo / made.written[0]).read_text(), "evaluate.py", "exec")
    assert read_task(scenario.repo / "kapso.yaml", trusted=False)["metric"] == "seconds"


@pytest.mark.parametrize(
    ("others", "protected"),
    [({}, ["/in\\[1\\].txt"]), ({"lib.py": ""}, ["/in\\[1\\].txt", "/sim.py"])],
)
def test_a_timed_script_is_protected_unless_it_is_all_the_code(scenario, others, protected):
    made = init(
        scenario, {"sim.py": "", "in[1].txt": ""} | others, command="python sim.py <in[1].txt"
    )
    assert made.task["protect"] == protected


def test_nothing_is_overwritten_and_a_refusal_writes_nothing(scenario):
    with pytest.raises(InputError, match="--command"):
        init(scenario, {"lib.py": ""})
    with pytest.raises(InputError, match="--metric"):
        init(scenario, {}, command="true", direction="maximize")
    assert init(scenario, PROJECT).written == ["kapso.yaml"]
    before = fingerprint(scenario.repo)
    with pytest.raises(InputError, match=r"kapso\.yaml is there already"):
        init(scenario, {}, command="true")
    assert fingerprint(scenario.repo) == before
    with pytest.raises(InputError, match=r"evaluate\.py is there already"):
        init(scenario, {"kapso.yaml": None, "kapso_evaluation/evaluate.py": "mine"}, command="true")
    assert not (scenario.repo / "kapso.yaml").exists()


def test_paths_are_the_files_and_flags_win(scenario):
    task = "\ufeffgoal_file: goal.txt\r\ncontext: a.md\r\nprotect: [a]\r\nseed: 3\r\nworkers: 4\r\nmodel:"
    write(scenario.repo, {"kapso.yaml": task})
    flags = NO_FLAGS | {"initial_repo": "repo", "goal": "Mine", "seed": 0, "protect": ["b"]}
    _, arguments = with_task(flags | {"workers": None}, None)

    assert (arguments["goal"], arguments["goal_file"]) == ("Mine", None)
    assert (arguments["seed"], arguments["workers"]) == (0, 4)
    assert arguments["context"] == [str(scenario.repo / "a.md")]
    assert arguments["protect"] == ["a", "/kapso.yaml", "b"]


@pytest.mark.parametrize(("metric", "kept"), [(None, True), ("seconds", True), ("recall", False)])
def test_a_direction_goes_with_its_metric(scenario, metric, kept):
    write(scenario.folder, {"kapso.yaml": "version: '1'\nmetric: seconds\ndirection: minimize"})
    _, arguments = with_task(NO_FLAGS | {"metric": metric}, None)
    assert arguments["direction"] == ("minimize" if kept else None)


def test_a_task_file_stays_out_of_resumes_and_other_repositories(scenario):
    write(scenario.folder, {"kapso.yaml": "goal: Minimize it\nmax_iterations: 3\ntarget: -5\n"})
    first = kapso(*scenario.command_line(COUNTING_AGENT, "-i", 1))
    again = kapso("evolve", "--resume", "-o", scenario.out, "--json")

    assert json.loads(first.stdout) == json.loads(again.stdout)
    assert json.loads(first.stdout)["target"] is None
    assert "Give a goal" in kapso("evolve", "--no-task").stderr


@pytest.mark.parametrize(
    "line",
    [
        *("no_sandbox: yes", "pass_env: AWS_KEY", "allow_read: data", "allow_write: [data]"),
        *("config: c.yaml", "agent_command: env", "ray: somewhere", "kg_index: a", "bank: b"),
        *("data_dir: ~/.ssh", "data_dir: .", "link: [data, .env]", "link: .git/config"),
        *("context: outside", "goal_file: ../x", "initial_repo: ..", "output_path: /tmp/x"),
        *("initial_repo: ssh://host/x", "eval_dir: .aws", "initial_repo: .git", "link: api"),
    ],
)
def test_a_file_that_is_only_found_cannot_reach_out(scenario, line):
    write(scenario.repo, {"kapso.yaml": line, ".aws/key": "", "api/.env": ""})
    (scenario.repo / "outside").symlink_to(scenario.folder)
    key = line.partition(":")[0]
    with pytest.raises(InputError, match=f"{key}.*--task"):
        with_task(NO_FLAGS | {"initial_repo": "repo"}, None)
    assert with_task(NO_FLAGS, "repo/kapso.yaml")[1][key]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("iterations: 3", "Is it max_iterations"),
        ("resume: true", "unknown key 'resume'"),
        ("max_iterations: 0", "greater than 0"),
        ("goal: [a]", "goal: input should be a valid string"),
        ("goal: a\ngoal: b", "set twice"),
        ("goal: 2027-13-45", "not valid YAML"),
        ("version: 2", "Upgrade"),
        ("- goal", "keys with values"),
        ('data_dir: "a\\0"', "not a path"),
        pytest.param("goal: " + "[" * 2000, "kapso.yaml", id="deep"),
    ],
)
def test_a_bad_task_file_is_refused(scenario, text, named):
    with pytest.raises(InputError, match=named):
        read_task(write(scenario.repo, {"kapso.yaml": text}) / "kapso.yaml", trusted=True)


LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
KEYS = st.sampled_from(["goal", "link", "data_dir", "target", "serving_scope", "version", 1, None])


@settings(derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(KEYS, LEAVES | st.lists(LEAVES, max_size=2), max_size=2))
def test_any_task_file_is_read_or_refused(tmp_path, written):
    (file := tmp_path / "kapso.yaml").write_text(yaml.safe_dump(written, sort_keys=False))
    try:
        keys = read_task(file, trusted=False).keys()
    except InputError:
        return
    assert keys == {key for key, value in written.items() if value is not None} - {"version"}


def test_context_and_scope_reach_the_launch(scenario):
    write(scenario.folder, {"notes.md": "\ufeffUse a heap"})
    agent = "grep -q 'Use a heap' && echo 'VALUE = 2' > solution.py"
    done = kapso(
        *scenario.command_line(agent, "-i", 1, "--context", "notes.md", "--scope", "gpu=H100")
    )
    assert json.loads(done.stdout)["final_score"] == 2
    assert "gpu=H100" in kapso("evolve", "--scope", "gpu").stderr


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completion_offers_commands_and_flags(shell):
    for typed, offered in (("kapso ste", "steer"), ("kapso evolve --no-t", "--no-task")):
        asking = {
            "_KAPSO_COMPLETE": f"complete_{shell}",
            "_TYPER_COMPLETE_ARGS": typed,
            "_TYPER_COMPLETE_FISH_ACTION": "get-args",
            "COMP_WORDS": typed,
            "COMP_CWORD": str(typed.count(" ")),
        }
        assert offered in kapso(env=os.environ | asking).stdout
