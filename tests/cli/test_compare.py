"""`kapso compare` on real repositories. Scores are exact, except in the one test of a timing."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from mcp import Client, StdioServerParameters

from kapso import InputError, compare
from tests.support.projects import (
    PROJECT,
    committed,
    fingerprint,
    git,
    kapso,
    start_kapso,
    value,
    wait_until,
    write,
)

HIGHER = {"metric": "score", "direction": "maximize", "quiet": True}
BY_SHELL = {"evaluate.sh": 'echo "score: $(cat value)"\n', "value": "1"}


@pytest.fixture
def repo(tmp_path, monkeypatch):
    (folder := tmp_path / "repo").mkdir()
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.chdir(folder)
    return folder


def scores(result):
    return result.metrics["score"].before, result.metrics["score"].after


def test_it_judges_the_working_tree_and_leaves_no_trace(repo):
    committed(repo, PROJECT | {".gitignore": "ignored.py\n", "old.py": "", "docs/a": ""})
    solution = (
        "import os, new\nVALUE = new.N + os.path.exists('ignored.py') + os.path.exists('old.py')"
    )
    write(repo, {"solution.py": solution, "new.py": "N = 4", "ignored.py": "", "old.py": None})
    before = fingerprint(repo)
    done = kapso("compare", "HEAD", "--maximize", "--json", cwd=repo / "docs")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["verdict"], result["ratio"], result["notes"]) == ("better", 4, [])
    assert (result["metrics"]["score"]["before"], result["metrics"]["score"]["after"]) == (1, 4)
    assert result["base"]["commit"] == git(repo, "rev-parse", "HEAD")
    assert {"ratio_interval", "checks", "evaluations"} <= result.keys()
    assert fingerprint(repo) == before
    assert not list((repo.parent / "tmp").iterdir())


def test_worse_code_exits_with_3_and_a_table_in_which_names_stay_text(repo):
    committed(repo, PROJECT | value(4))
    committed(repo, value(3) | {"tests/<img src=x> @me [a](b) *c*.py": ""})
    git(repo, "tag", "a`|b", "HEAD~1")
    write(repo, value(9))
    done = kapso("compare", "a`|b", "HEAD", "-g", "Maximize the score")
    assert done.returncode == 3, done.stderr
    html = MarkdownIt("commonmark").enable("table").render(done.stdout)
    assert "<strong>Worse:</strong> <code>score</code> is 25.0% lower." in html
    assert [f'right">{cell}</td>' in html for cell in (4, 3, "-25.0%")] == [True] * 3
    assert "its own: tests/&lt;img src=x&gt; <code>@me</code> [a](b) *c*.py" in html
    assert "<code>a`|b</code>" in html


def test_a_benchmark_needs_no_goal_and_loads_no_agent(repo):
    committed(repo, {"pause": "0.3", "check.sh": "true"})
    write(repo, {"pause": "0"})
    commands = ["--bench-command", "sleep $(cat pause)", "--test-command", "sh check.sh"]
    command = [sys.executable, "-X", "importtime", "-m", "kapso", "compare", "HEAD", "--json"]
    done = subprocess.run([*command, *commands], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    result = json.loads(done.stdout)
    assert (result["metric"], result["direction"]) == ("seconds", "minimize")
    assert {"seconds", "cpu_seconds", "peak_memory_mb"} <= result["metrics"].keys()
    assert result["checks"]["tests"]["status"] == "passed"
    assert result["pairs"] > 0
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "kapso.scoring.service" in imported
    assert not imported & {"kapso.agents.base", "jinja2", "optuna", "mcp", "pydantic_ai", "rich"}


def test_failing_tests_are_a_failed_check(repo):
    committed(repo, {"ok": "", "work": ""})
    write(repo, {"ok": None})
    result = compare("HEAD", bench_command="cat work", test_command="cat ok", quiet=True)
    assert (result.verdict, result.passed) == ("worse", False)
    assert result.checks["tests"].status == "failed"
    assert "No such file" in result.markdown()


def test_a_head_that_crashes_is_worse_and_a_base_that_does_is_refused(repo):
    committed(repo, PROJECT)
    committed(repo, {"solution.py": "raise ValueError('no luck')"})
    result = compare("HEAD~1", **HIGHER)
    assert (result.verdict, result.passed, result.ratio) == ("worse", False, None)
    assert "ValueError: no luck" in result.output
    with pytest.raises(InputError, match=r"(?s)Cannot measure HEAD, .*no luck"):
        compare("HEAD", "HEAD~1", **HIGHER)


def test_a_broken_constraint_is_worse_despite_a_gain(repo):
    committed(
        repo, BY_SHELL | {"evaluate.sh": 'echo "score: $(cat value)"; echo "size: $(cat value)"'}
    )
    write(repo, {"value": "2"})
    result = compare("HEAD", constraint="size <= baseline", **HIGHER)
    assert (result.verdict, scores(result)) == ("worse", (1, 2))
    assert "size" in result.broken[0]


def test_a_changed_benchmark_is_no_gain(repo):
    committed(repo, BY_SHELL)
    write(repo, {"evaluate.sh": "echo score: 100"})
    result = compare("HEAD", **HIGHER)
    assert (result.verdict, scores(result)) == ("same", (100, 100))
    assert "version of the working tree: evaluate.sh" in result.notes[0]
    assert "same code ran on both sides" in result.notes[1]


def test_an_uncommitted_benchmark_compares_two_commits(repo):
    committed(repo, {"value": "1"})
    committed(repo, {"value": "2"})
    write(repo, {"value": "7", "bench.sh": 'echo "score: $(cat value in/zero)"', "in/zero": "0"})
    result = compare("HEAD~1", "HEAD", eval_command="sh bench.sh", harness="in/", **HIGHER)
    assert scores(result) == (10, 20)
    assert "bench.sh, in/zero" in result.notes[0]


def test_a_changed_input_that_is_not_shared_is_pointed_out(repo):
    committed(repo, {"input.txt": "score: 1"})
    write(repo, {"input.txt": "score: 2"})
    assert (
        "own version of input.txt"
        in compare("HEAD", eval_command="cat input.txt", **HIGHER).notes[0]
    )


def test_both_sides_get_the_working_trees_evaluation_folder(repo):
    committed(repo, {"value": "1", "kapso_evaluation/evaluate.sh": "echo score: 5"})
    write(repo, {"value": "2", "kapso_evaluation/evaluate.sh": BY_SHELL["evaluate.sh"]})
    result = compare("HEAD", **HIGHER)
    assert scores(result) == (1, 2)
    assert "kapso_evaluation/ has changed" in result.notes[0]


def test_files_that_became_a_link_are_not_written_through_it(repo, tmp_path):
    committed(repo, {"evaluate.sh": 'echo "score: $(cat data/value)"', "data/value": "1"})
    data = write(tmp_path / "data", {"value": "2"})
    git(repo, "rm", "-qr", "data")
    (repo / "data").symlink_to(data)
    result = compare("HEAD", **HIGHER)
    assert (scores(result), (data / "value").read_text()) == ((2, 2), "2")
    assert "data/value" in result.notes[0]


def test_a_task_file_in_a_subfolder_is_read_without_its_agent_keys(repo, monkeypatch):
    task = "goal: Maximize the score to at least 50\nagent_command: exit 1\nprotect: value\n"
    committed(repo, {f"part/{name}": text for name, text in BY_SHELL.items()})
    part = write(repo / "part", {"kapso.yaml": task, "value": "2"})
    monkeypatch.chdir(part)
    result = compare("HEAD", quiet=True)
    assert (result.verdict, scores(result)) == ("better", (1, 2))
    write(part, {"kapso.yaml": f"{task}no_sandbox: true\n"})
    with pytest.raises(InputError, match=r"sets no_sandbox.*--task"):
        compare("HEAD")


def test_each_side_has_its_own_commit_of_a_submodule(repo, tmp_path):
    inner = committed(tmp_path / "inner", {"value": "1"})
    committed(repo, {"evaluate.sh": 'echo "score: $(cat inner/value)"'})
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", inner, "inner")
    committed(repo, {})
    committed(repo / "inner", {"value": "2"})
    committed(repo, {})
    assert scores(compare("HEAD~1", **HIGHER)) == (1, 2)
    git(repo, "submodule", "deinit", "inner")
    with pytest.raises(InputError, match="submodule inner, which is not checked out"):
        compare("HEAD~1", **HIGHER)


@pytest.mark.parametrize(
    ("revisions", "options", "message"),
    [
        (["nowhere"], {}, "'nowhere' is not a commit"),
        (["HEAD", "HEAD:value"], {}, "'HEAD:value' is not a commit"),
        (["--all"], {}, "not a commit"),
        (["HEAD..HEAD"], {}, "two arguments"),
        (["HEAD"], {}, "nothing to measure.*--bench-command"),
        (["HEAD"], {"eval_command": "true", "harness": "gone/"}, "gone/ matches no file"),
        (["HEAD"], {"repo": "../tmp"}, "no working tree"),
        (["HEAD"], {"repo": "../gone"}, "not a folder"),
        (["HEAD"], {"max_evaluations": 1}, "max_evaluations"),
    ],
)
def test_bad_input_is_refused_with_its_remedy(repo, revisions, options, message):
    committed(repo, {"value": "1"})
    with pytest.raises(InputError, match=message):
        compare(*revisions, **options)


def test_a_shallow_clone_is_told_to_fetch(repo):
    committed(repo, BY_SHELL)
    committed(repo, {"value": "2"})
    git(repo.parent, "clone", "--depth=1", repo.as_uri(), "shallow")
    done = kapso("compare", "HEAD~1", "--repo", "../shallow")
    assert (done.returncode, done.stdout) == (2, "")
    assert "git fetch --unshallow" in done.stderr


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_copies_are_removed_after_an_interruption(repo, how):
    committed(repo, {"value": "1"})
    process = start_kapso("compare", "HEAD", "--eval-command", "touch began; sleep 100")
    temporary = Path(os.environ["TMPDIR"])
    wait_until(lambda: any("began" in names for _, _, names in os.walk(temporary)))
    process.send_signal(how)
    assert "Traceback" not in process.communicate()[1]
    assert wait_until(lambda: not list(temporary.iterdir()))


@pytest.mark.anyio
async def test_the_same_over_mcp(repo):
    committed(repo, BY_SHELL | {"kapso.yaml": "goal: Maximize the score"})
    write(repo, {"value": "3"})
    server = StdioServerParameters(
        command=sys.executable, args=["-m", "kapso", "mcp"], env=dict(os.environ)
    )
    async with Client(server) as client:
        refused = await client.call_tool("compare", {"repo": str(repo), "base": "nowhere"})
        assert refused.is_error
        assert "not a commit" in refused.content[0].text
        reply = await client.call_tool("compare", {"repo": str(repo), "base": "HEAD"})
    result = json.loads(reply.content[0].text)
    assert (result["verdict"], result["ratio"]) == ("better", 3)
    assert result["markdown"].startswith("**Better:**")


def test_a_timed_program_and_its_build_file_are_each_sides_own(repo):
    files = {"Makefile": "all:\n\techo 1 > built\n", "main.sh": "cat built", "other.sh": ""}
    committed(repo, files)
    write(repo, {"main.sh": "cat built; echo 1", "Makefile": "all:\n\techo 2 > built\n"})
    result = compare("HEAD", bench_command="make -s && sh main.sh", quiet=True)
    assert (result.passed, result.checks["output"].status) == (False, "failed")
    assert "own version of Makefile, main.sh" in result.notes[0]
