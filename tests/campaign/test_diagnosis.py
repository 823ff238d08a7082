"""What a launch says when the baseline has no score."""

import contextlib
import shlex
import sys
from pathlib import Path

import pytest

from kapso.errors import InputError
from tests.support.projects import EVALUATOR, committed, fingerprint, value, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a trace needs ptrace")

ONLY_UNDER_KAPSO = "fails only under Kapso"
SOLUTION = value(1)
MEND = "Fix the code and maximize score"


def refusal(scenario, files, **options):
    with pytest.raises(InputError) as caught:
        scenario.evolve([value(2)], files, **options)
    assert not scenario.agent.calls
    return str(caught.value)


def pasted(message, flag):
    words = shlex.split(message[message.index(flag) :].partition("\n")[0])
    return words[1::2]


def reading(*paths):
    return {**SOLUTION, "evaluate.py": "".join(f"open({p}).read()\n" for p in paths) + EVALUATOR}


def test_the_ignored_files_that_it_needs_are_named_and_the_flags_work(scenario):
    files = {
        ".gitignore": "data/\n_built.py\nnotes.txt\nout/\n",
        "data/rows": "1",
        "pkg/__init__.py": "",
        "pkg/_built.py": "",
        "notes.txt": "",
        "out/log": "of a run by hand",
        **SOLUTION,
        "evaluate.py": "import os, pkg._built\nopen('data/rows')\n"
        "os.makedirs('out', exist_ok=True)\nopen('out/log', 'w')\n" + EVALUATOR,
    }
    before = fingerprint(committed(scenario.repo, files))
    message = refusal(scenario, {})
    assert ONLY_UNDER_KAPSO in message
    assert pasted(message, "--link") == ["data", "pkg/_built.py"]
    assert fingerprint(scenario.repo) == before
    assert scenario.evolve([value(2)], {}, link=pasted(message, "--link")).final_score == 2


def test_an_evaluator_that_exits_cleanly_with_no_score_is_diagnosed_too(scenario):
    files = {".gitignore": "rows", "rows": "", "evaluate.sh": "test -f rows && echo score: 1; true"}
    assert pasted(refusal(scenario, files), "--link") == ["rows"]


def test_a_folder_beside_the_repository_is_named(scenario):
    write(scenario.folder, {"suite/cases": ""})
    message = refusal(scenario, reading("'../suite/cases'"))
    assert ONLY_UNDER_KAPSO in message
    assert f"../suite leads to {scenario.folder / 'suite'}" in message


def test_a_folder_beside_the_evaluation_folder_is_named_and_the_flag_works(scenario):
    script = reading("__file__[:-len('evaluate.py')] + '../suite/cases'")["evaluate.py"]
    task = write(scenario.folder / "task", {"suite/cases": "", "judge/evaluate.py": script})
    link = pasted(refusal(scenario, SOLUTION, eval_dir=task / "judge"), "--link")
    assert link == [str(task / "suite")]
    assert scenario.evolve([value(2)], {}, eval_dir=task / "judge", link=link).final_score == 2


def test_the_guard_is_named_and_its_remedy_works(scenario):
    script = "import io, sys\nassert isinstance(sys.stdout, io.TextIOWrapper)\n" + EVALUATOR
    message = refusal(scenario, {**SOLUTION, "evaluate.py": script})
    assert "has a score without the guard" in message
    assert scenario.evolve([value(2)], {}, eval_command="python -E evaluate.py").final_score == 2


@pytest.mark.parametrize(
    ("line", "flag", "option"),
    [
        ("open(os.path.expanduser('~/data/rows'))", "--allow-read", "allow_read"),
        ("open('{home}/data/rows')", "--allow-read", "allow_read"),
        ("open('{folder}/logs/new', 'w')", "--allow-write", "allow_write"),
        ("os.environ['JUDGE_TOKEN']", "--pass-env", "pass_env"),
    ],
)
def test_what_takes_the_users_leave_is_listed_and_the_flag_works(
    scenario, monkeypatch, line, flag, option
):
    monkeypatch.setenv("JUDGE_TOKEN", "made-up-for-this-test")
    write(Path.home(), {"data/rows": ""})
    write(scenario.folder, {"logs/old": ""})
    script = f"import os\n{line.format(home=Path.home(), folder=scenario.folder)}\n{EVALUATOR}"
    files = {**SOLUTION, "evaluate.py": script}
    message = refusal(scenario, files, editable=["solution.py"])
    assert ONLY_UNDER_KAPSO not in message
    assert not (scenario.folder / "logs/new").exists()
    assert scenario.evolve([value(2)], {}, **{option: pasted(message, flag)}).final_score == 2


def test_a_denial_is_only_a_hint_where_an_experiment_might_do_without(scenario, capsys):
    files = {"evaluate.py": EVALUATOR, "solution.py": "open('.env')", ".env": ""}
    assert scenario.evolve([value(2)], files, goal=MEND).final_score == 2
    assert ".env, left out as a secret. Pass --link .env" in capsys.readouterr().err


def test_an_ignored_link_into_the_home_folder_is_only_listed(scenario, capsys):
    write(scenario.repo, {".gitignore": "data"})
    (scenario.repo / "data").symlink_to(write(Path.home() / "data", {"rows": ""}))
    scenario.evolve([value(2)], reading("'data/rows'"), goal=MEND)
    assert "data/rows, left out. Pass --link data\n" in capsys.readouterr().err


def test_without_the_sandbox_no_rerun_is_given_a_link_to_write_through(scenario, capsys):
    files = {**SOLUTION, ".gitignore": "data", "data/rows": ""}
    files["evaluate.py"] = f"open('data/rows')\nopen('data/new', 'w')\n{EVALUATOR}"
    before = fingerprint(write(scenario.repo, files))
    scenario.evolve([value(2)], {}, goal=MEND, no_sandbox=True)
    assert "Pass --link data\n" in capsys.readouterr().err
    assert fingerprint(scenario.repo) == before


def test_no_rerun_is_given_a_link_into_a_folder_that_may_be_written(scenario):
    files = {**SOLUTION, ".gitignore": "data", "data/rows": ""}
    files["evaluate.py"] = f"open('data/rows')\nopen('data/new', 'w')\n{EVALUATOR}"
    before = fingerprint(write(scenario.repo, files))
    scenario.evolve([value(2)], {}, goal=MEND, allow_write=[scenario.repo / "data"])
    assert fingerprint(scenario.repo) == before


@pytest.mark.parametrize("lucky_run", [2, 3, 4])
def test_one_lucky_rerun_blames_nothing(scenario, lucky_run):
    runs = write(scenario.folder / "count", {}) / "runs"
    solution = f"file = open('{runs}', 'a')\nfile.write('.')\nassert file.tell() == {lucky_run}\n"
    files = {".gitignore": "notes", "notes": "", "evaluate.py": EVALUATOR}
    files["solution.py"] = solution + "VALUE = 1"
    result = scenario.evolve([value(2)], files, goal=MEND, allow_write=[str(runs.parent)])
    assert result.final_score == 2


def test_a_refused_socket_is_listed(scenario):
    files = {**SOLUTION, "evaluate.py": f"import socket\nsocket.socket()\n{EVALUATOR}"}
    assert "Drop --no-network" in refusal(scenario, files, no_network=True)


def test_no_rerun_can_read_what_the_user_keeps_back(scenario, monkeypatch):
    monkeypatch.setenv("JUDGE_TOKEN", "made-up-for-this-test")
    kept = [".env", "data/.env", "data/a.pem", "data/answers", "sealed/cases", "../beside/a"]
    seen = write(scenario.folder / "seen", {})
    script = f"exec >> {seen}/all; cat data/rows {' '.join(kept)}; echo $JUDGE_TOKEN; exit 1"
    files = {".gitignore": "data/\nsealed/", "data/rows": "open", "check.sh": script}
    repo = write(Path.home() / "repo", files | dict.fromkeys(kept, "kept"))
    with contextlib.suppress(InputError):
        scenario.evolve(
            [{}],
            None,
            initial_repo=repo,
            eval_command="sh check.sh",
            allow_write=[str(seen)],
            hide=[str(repo / "data/answers")],
            holdout_dir=repo / "sealed",
        )
    assert set((seen / "all").read_text().split()) == {"open"}


ARGUMENTS = "import argparse as a\np = a.ArgumentParser()\np.add_argument('x')\np.parse_args()"


@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        ({"evaluate.py": f"{ARGUMENTS}\n{EVALUATOR}", **SOLUTION}, {}, "arguments are required"),
        ({"evaluate.py": "def"}, {}, "SyntaxError"),
        ({"evaluate.py": "def", **SOLUTION}, {"setup": "cp solution.py built"}, "SyntaxError"),
        ({"evaluate.py": "import lightgbm"}, {}, "needs the module lightgbm"),
        ({"evaluate.py": "import odd_one, solution", **SOLUTION}, {}, "the module odd_one"),
        ({"evaluator.py": "def evaluate(p): 1 / 0", "initial_program.py": ""}, {}, "by zero"),
        ({"evaluate.sh": "if then"}, {}, "syntax error"),
        ({"evaluate.sh": "no-such-program"}, {}, "no-such-program: command not found"),
        ({"evaluate.py": EVALUATOR}, {"setup": "no-such-program"}, "--setup"),
        (SOLUTION, {"eval_command": "python benchmark.py"}, "benchmark.py"),
        ({"bench.sh": ""}, {"eval_command": "./bench.sh"}, "Permission denied"),
        ({"evaluate.py": EVALUATOR}, {"screen_command": "no-such-program"}, "no-such-program"),
    ],
)
def test_an_evaluator_that_no_experiment_could_mend_is_refused(scenario, files, options, cause):
    message = refusal(scenario, files, goal=MEND, **options)
    assert "cannot run" in message
    assert cause in message


def test_a_holdout_that_cannot_run_is_refused_although_the_code_is_yet_to_come(scenario):
    holdout = write(scenario.folder / "holdout", {"evaluate.py": "def"})
    message = refusal(scenario, {"evaluate.py": EVALUATOR}, goal=MEND, holdout_dir=holdout)
    assert "cannot run" in message


PRINT = "\nprint('score: 2')"
PROGRAM = {"solution.sh": "echo score: 2"}


@pytest.mark.parametrize(
    ("files", "options", "mended"),
    [
        ({"evaluate.py": "import primes" + PRINT}, {}, {"primes.py": ""}),
        ({"evaluate.py": "import a.b" + PRINT}, {"editable": ["a/b.py"]}, {"a/b.py": ""}),
        ({"evaluate.py": EVALUATOR, "solution.py": "def"}, {}, value(2)),
        ({"evaluate.py": EVALUATOR, "solution.py": "import lightgbm"}, {}, value(2)),
        ({"evaluate.py": EVALUATOR}, {"eval_command": "python -E evaluate.py"}, value(2)),
        (
            {
                "evaluate.py": "import os\nassert os.path.exists('a.csv') and not open('a.csv').read()"
                + PRINT
            },
            {},
            {"a.csv": ""},
        ),
        (
            {"evaluate.py": "import glob\nassert not open(glob.glob('*.csv')[0]).read()" + PRINT},
            {},
            {"a.csv": ""},
        ),
        ({"evaluate.py": "import kapso_referee as r\nr.candidate('a')" + PRINT}, {}, {"a.py": ""}),
        ({"evaluate.sh": "sh solution.sh", "solution.sh": "no-such-program"}, {}, PROGRAM),
        ({"evaluate.sh": "cat out/*"}, {"editable": ["out/*.txt"]}, {"out/a.txt": "score: 2"}),
        (
            {"evaluate.sh": "git grep -h ^score:", "a.txt": ""},
            {"editable": ["a.txt"]},
            {"a.txt": "score: 2"},
        ),
        ({"a.txt": ""}, {"eval_command": "python train.py"}, {"train.py": PRINT}),
        (
            {"evaluate.sh": "grep score kapso_evaluation/built"},
            {"setup": "mkdir -p kapso_evaluation; sh solution.sh > kapso_evaluation/built; true"},
            PROGRAM,
        ),
    ],
)
def test_a_broken_or_absent_solution_is_not_refused(scenario, files, options, mended):
    assert scenario.evolve([mended], files, goal=MEND, **options).final_score == 2
