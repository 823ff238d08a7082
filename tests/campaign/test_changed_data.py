"""No score from after a change in the data is compared with one from before it."""

import json
import os
import re
import subprocess

import pytest

from kapso import Kapso
from kapso.errors import InputError
from kapso.workspace import inputs, snapshot
from tests.support.projects import kapso, scores, statuses, value, write

JUDGE = "import solution\nprint('score:', solution.VALUE + int(open({!r}).read()))\n"
READS_DATA = value(1) | {"evaluate.py": JUDGE.format("kapso_datasets/n")}


def source(scenario, kind, monkeypatch):
    """Return a file that holds 10, and the arguments of a campaign whose score adds that file."""
    if kind == "data":
        data = write(scenario.folder / "data", {"n": "10"})
        return data / "n", {"files": READS_DATA, "data_dir": data}
    if kind == "private":
        files = {"evaluate.py": JUDGE.format("kapso_evaluation/private/n"), "private/n": "10"}
        folder = write(scenario.folder / "eval", files)
        return folder / "private/n", {"files": value(1), "eval_dir": folder}
    files = value(1) | {"evaluate.py": JUDGE.format("n"), "n": "10" + " " * 200}
    if kind == "large":
        monkeypatch.setattr(snapshot, "LINKED_ABOVE_BYTES", 150)
    return scenario.repo / "n", {"files": files, "link": ["n"] * (kind == "link")}


def meanwhile(action, step):
    """An agent's step, during which the user does something."""

    async def act(task):
        action()
        return step

    return act


def reason(result):
    return result.metadata["stopped_reason"]


@pytest.mark.parametrize(
    ("kind", "no_sandbox"),
    [("data", False), ("data", True), ("private", False), ("link", False), ("large", False)],
)
def test_a_change_stops_the_campaign_until_it_is_undone(scenario, monkeypatch, kind, no_sandbox):
    file, options = source(scenario, kind, monkeypatch)
    steps = [value(2), meanwhile(lambda: file.write_text("90"), value(0)), value(3)]
    result = scenario.evolve(steps, workers=1, no_sandbox=no_sandbox, **options)

    assert (reason(result), scores(result), result.final_score) == ("data_changed", [12], 12)
    assert result.improved is None  # There was no repeat before the change.
    assert f"{file} has other content" in result.metadata["stop_detail"]
    assert scenario.agent.calls == [1, 2]
    with pytest.raises(InputError, match=r"[pP]ut it back"):
        scenario.resume(steps)

    file.write_text("10" if kind in ("data", "private") else options["files"]["n"])
    result = scenario.resume(steps)
    assert (scores(result), result.improved, scenario.agent.calls) == ([12, 10, 13], True, [3])


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("echo 1 > deep/new", "deep/new is new"),
        ("rm deep/a", "deep/a is gone"),
        ("cp -p n old; printf 99 > n; touch -r old n; rm old", "n has other content"),
        ("echo 2 > ../outside/b", "linked/b has other content"),
        ("ln -sfn other recent", "recent leads elsewhere"),
    ],
)
def test_a_resume_names_what_has_changed(scenario, change, said):
    data = write(scenario.folder / "data", {"n": "10", "deep/a": "1", "other/a": "2"})
    (data / "linked").symlink_to(write(scenario.folder / "outside", {"b": "1"}))
    (data / "recent").symlink_to("deep")
    (data / "deep/up").symlink_to("..")
    (data / "everything").symlink_to("/")
    first = scenario.evolve([value(2)], READS_DATA, data_dir=data)

    subprocess.run(change, shell=True, cwd=data, check=True)
    with pytest.raises(InputError, match=said):
        scenario.resume([value(3)], max_iterations=2)
    assert scenario.resume([]) == first


def test_touching_replacing_and_litter_are_no_change(scenario):
    data = write(scenario.folder / "data", {"n": "10", "m": "1"})
    script = (
        "touch m; cp n copy; mv copy n; touch .DS_Store; mkdir __pycache__; touch __pycache__/a"
    )
    step = meanwhile(lambda: subprocess.run(script, shell=True, cwd=data, check=True), value(2))
    result = scenario.evolve([step], READS_DATA, data_dir=data, no_sandbox=True)
    assert (reason(result), result.final_score, result.improved) == ("max_iterations", 12, True)


def test_a_run_that_saw_a_change_which_was_undone_at_once_is_made_again(scenario):
    file, seen = write(scenario.folder / "data", {"n": "10"}) / "n", []

    def evaluate(context):
        if context.iteration == 1 and not seen:
            file.write_text("90")
            seen.append(score := int(file.read_text()))
            file.write_text("10")
            return score
        return int(file.read_text())

    result = scenario.evolve(
        [value(2)], value(1), data_dir=file.parent, iteration_evaluator=evaluate
    )
    assert (seen, scores(result), result.improved) == ([90], [10], False)


def test_a_change_in_the_holdout_leaves_the_gain_unconfirmed(scenario, monkeypatch):
    _, options = source(scenario, "private", monkeypatch)
    file = write(scenario.folder / "holdout", {"private/n": "20"}) / "private/n"
    steps = [value(2), meanwhile(lambda: file.write_text("90"), {})]
    result = scenario.evolve(steps, workers=1, holdout_dir=file.parents[1], **options)
    assert (reason(result), result.holdout_score, result.improved) == ("data_changed", None, None)

    file.write_text("20")
    result = scenario.resume(steps)
    assert (result.holdout_score, result.improved) == (22, True)


@pytest.mark.parametrize("afterwards", ["", "open(n, 'w').write('10')"])
def test_unconfined_code_that_changes_the_data_cannot_stop_every_resume(scenario, afterwards):
    data = write(scenario.folder / "data", {"n": "10"})
    code = "n = 'kapso_datasets/n'\nopen(n, 'w').write('90')\nopen('weights', 'w')\nVALUE = 1\n"
    steps = [{"solution.py": code + afterwards}, value(2)]
    result = scenario.evolve(steps, READS_DATA, data_dir=data, no_sandbox=True, workers=1)
    assert (reason(result), statuses(result)) == ("data_changed", [])
    assert not list(scenario.out.glob(".kapso/artifacts/*/weights"))

    write(data, {"n": "10"})
    assert statuses(scenario.resume(steps)) == ["invalid"]
    write(data, {"n": "10"})
    assert scores(scenario.resume(steps)) == [None, 12]


def test_a_cache_that_code_may_write_is_not_watched(scenario):
    data = write(scenario.folder / "data", {"n": "10", "cache/runs": ""})
    counting = "open('kapso_datasets/cache/runs', 'a').write('.')\n" + READS_DATA["evaluate.py"]
    files = READS_DATA | {"evaluate.py": counting}
    result = scenario.evolve([value(2)], files, data_dir=data, allow_write=[data / "cache"])
    assert (result.final_score, result.improved) == (12, True)


def test_a_file_too_large_to_hash_is_known_by_its_time_and_a_sample(scenario, monkeypatch):
    monkeypatch.setattr(inputs, "HASHED_BYTES", 1000)
    large = write(scenario.folder / "data", {"n": "10", "large": "a" * 10**6}) / "large"
    scenario.evolve([value(2)], READS_DATA, data_dir=large.parent)
    stamp = large.stat().st_mtime_ns

    large.write_text("b" * 10**6)
    os.utime(large, ns=(stamp, stamp))
    with pytest.raises(InputError, match="large has other content"):
        scenario.resume([value(3)], max_iterations=2)
    large.write_text("a" * 10**6)
    with pytest.raises(InputError, match="too large to compare") as refusal:
        scenario.resume([value(3)], max_iterations=2)
    remedy = re.search(r"touch -d @[\d.]+", str(refusal.value))[0]
    subprocess.run([*remedy.split(), large], check=True)
    assert scenario.resume([value(3)], max_iterations=2).final_score == 13


def test_a_campaign_without_a_record_resumes_and_is_watched_from_then_on(scenario, capfd):
    data = write(scenario.folder / "data", {"n": "10"})
    scenario.evolve([value(2)], READS_DATA, data_dir=data)
    (scenario.out / ".kapso/inputs.json").unlink()
    write(data, {"n": "10"})

    assert scenario.resume([value(3)], max_iterations=2).final_score == 13
    assert "kept no record" in capfd.readouterr().err
    write(data, {"n": "11"})
    with pytest.raises(InputError, match="n has other content"):
        scenario.resume([value(4)], max_iterations=3)


def test_an_agent_outside_is_refused_but_can_finish(scenario):
    data = write(scenario.folder / "data", {"n": "10"})
    where = ["--initial-repo", write(scenario.repo, READS_DATA), "--data-dir", data, "-o", "out"]
    where += ["--screen-command", "python evaluate.py"]
    assert kapso("evolve", "-a", "external", "-g", "Maximize score", *where).returncode == 0
    write(json.loads(kapso("experiment", "start", "out", "--json").stdout)["worktree"], value(2))

    write(data, {"n": "90"})
    refused = kapso("experiment", "submit", "out", 1)
    assert (refused.returncode, "The data has changed" in refused.stderr) == (2, True)
    finished = kapso("experiment", "finish", "out", "--json")
    assert (finished.returncode, Kapso.status("out").state) == (1, "failed")
    ended = json.loads(finished.stdout)
    assert (ended["stopped_reason"], ended["final_score"]) == ("data_changed", 11)

    write(data, {"n": "10"})
    assert json.loads(kapso("experiment", "submit", "out", 1, "--json").stdout)["score"] == 12
