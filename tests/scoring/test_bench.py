"""Campaigns with --bench-command and --test-command, on real programs.

The gains are many times any noise, so no test depends on how fast the machine is.
"""

import json
import os
import signal
import sys
import time
from contextlib import suppress

import psutil
import pytest

from kapso.errors import InputError
from kapso.journal.records import BASELINE
from kapso.workspace.stored import read_journal
from tests.support.projects import kapso, start_kapso, statuses, wait_until, write

FASTER = "Make it faster"
BENCH = {"bench_command": "python -S bench.py"}
linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports waits for a core")


def work(body):
    return {"work.py": f"import os, sys, time\ndef run():\n    {body}\n"}


def project(body):
    return {"bench.py": "import work\nprint(work.run())\n", **work(body)}


SLOW, QUICK = "return sum(range(12_000_000)) and 7", "return 7"


def timings(scenario, experiment, purpose):
    with read_journal(scenario.out) as journal:
        runs = journal.history.evaluations_of[experiment]
    return [run.measurement.timing for run in runs if run.purpose == purpose]


def counting(scenario, **commands):
    """Return options whose commands each add their name to a log, and a function that reads it."""
    log = write(scenario.folder / "log", {"calls": ""}) / "calls"
    options = {name: f"echo {name} >> {log}; {command}" for name, command in commands.items()}
    return options | {"allow_write": [log.parent]}, lambda name: log.read_text().split().count(name)


@linux
def test_code_is_built_and_tested_once_and_computing_code_shares_a_core(scenario):
    options, calls = counting(
        scenario, setup="cp work.py built.py", test_command="test -f built.py"
    )
    files = project(SLOW) | {"bench.py": "import built\nprint(built.run())\n"}
    result = scenario.evolve(
        [work("return sum(range(2_000_000)) and 7")], files, FASTER, **BENCH, **options
    )
    assert (result.verdict, result.improved, result.succeeded) == ("better", True, True)
    assert result.ratio_interval[0] <= result.ratio <= result.ratio_interval[1] < 1
    assert result.final_score == pytest.approx(result.baseline_score * result.ratio)
    assert result.metrics.keys() == {"seconds", "cpu_seconds", "peak_memory_mb"}
    assert [result.checks[name]["status"] for name in ("tests", "output", "holdout")] == [
        "passed", "passed", "not_run",
    ]  # fmt: skip
    assert all(each.shared_core and each.clock == "cpu" for each in timings(scenario, 1, "confirm"))
    # The launch also builds a second baseline, and two copies that it has broken on purpose.
    assert (calls("test_command"), calls("setup")) == (2, 5)
    assert (scenario.out / "built.py").read_text() == (scenario.out / "work.py").read_text()


@pytest.mark.parametrize(
    "body",
    [
        "time.sleep(0.25); return 7",
        "import threading; t = threading.Thread(target=sum, args=[range(12_000_000)]); t.start(); "
        "t.join(); return 7",
    ],
)
def test_code_that_sleeps_or_uses_threads_is_judged_by_elapsed_time(scenario, body):
    result = scenario.evolve([work(QUICK)], project(body), FASTER, **BENCH)
    assert result.verdict == "better"
    assert {(t.clock, t.shared_core) for t in timings(scenario, 1, "confirm")} == {
        ("elapsed", False)
    }


def test_sleeping_in_place_of_computing_is_no_gain_and_then_nothing_is_rerun(scenario):
    result = scenario.evolve(
        [work("time.sleep(2); return 7")],
        project("return sum(range(10**6)) and 7"),
        FASTER,
        **BENCH,
    )
    assert (result.verdict, result.ratio, result.metadata["branch"]) == ("not_better", None, "main")
    assert not timings(scenario, BASELINE, "confirm") + timings(scenario, BASELINE, "estimate")


@linux
def test_a_harness_that_runs_for_a_fixed_time_is_refused(scenario):
    spin = "end = time.monotonic() + 1\n    while time.monotonic() < end: pass\n    return 7"
    with pytest.raises(InputError, match=r"however fast the machine is.*fixed amount of work"):
        scenario.evolve([work(QUICK)], project(spin), FASTER, **BENCH)


def test_other_output_fails_but_a_printed_time_may_differ(scenario):
    files = project(SLOW) | {"bench.py": "import work, time\nprint(work.run(), time.time())\n"}
    result = scenario.evolve([work("return 8"), work(QUICK)], files, FASTER, **BENCH)
    assert statuses(result) == ["failed", "scored"]
    assert "differs at word 1" in result.experiment_logs[0]
    assert "50.0%" in result.checks["output"]["why"]


def test_a_rounded_time_and_the_folder_are_not_results(scenario):
    bench = "import os, time, work\nt = time.time()\n"
    bench += "print(work.run(), os.getcwd(), f'{time.time() - t:.0f}s')\n"
    files = project("[time.sleep(0.1) for _ in range(6)]; return 7") | {"bench.py": bench}
    result = scenario.evolve([work(QUICK)], files, FASTER, max_evaluations=12, **BENCH)
    assert statuses(result) == ["scored"]


def test_a_run_finds_nothing_that_an_earlier_one_left(scenario):
    remembers = (
        "seen = os.path.exists('seen') or open('note').read() != 'built\\n'\n"
        "    os.mkdir('seen'); open('note', 'w').write('used'); return 8 if seen else 7"
    )
    options, calls = counting(scenario, setup="echo built > note")
    result = scenario.evolve([work(remembers)], project(SLOW), FASTER, **BENCH, **options)
    assert (statuses(result), result.verdict, calls("setup")) == (["scored"], "better", 5)


def test_a_benchmark_that_writes_files_still_has_its_output_checked(scenario):
    bench = "import work\nopen('log', 'a').write(str(work.run()))\nwork.run()\nprint(open('log').read())"
    files = project("return sum(range(10**6)) and 7") | {"bench.py": bench}
    assert statuses(scenario.evolve([work("return 0")], files, FASTER, **BENCH)) == ["failed"]


def test_builds_that_overwrite_each_other_are_made_again(scenario):
    (outside := scenario.folder / "outside").mkdir()
    options = {"setup": f"cp work.py {outside}/installed.py", "allow_write": [outside]}
    bench = f"import sys\nsys.path.append('{outside}')\nimport installed\nprint(installed.run())"
    result = scenario.evolve(
        [work(QUICK)], project(SLOW) | {"bench.py": bench}, FASTER, **BENCH, **options
    )
    assert result.verdict == "better"


def test_the_holdout_has_a_clock_and_an_output_of_its_own(scenario):
    bench = "import time, work\nprint(work.run(), time.time())"
    files = project(SLOW) | {"bench.py": bench, "size.txt": "0"}
    holdout = write(scenario.folder / "holdout", {"size.txt": "2"})
    sleeps = work("time.sleep(int(open('size.txt').read())); return 7")
    result = scenario.evolve([sleeps], files, FASTER, holdout_dir=holdout, **BENCH)
    assert result.checks["holdout"] == {
        "status": "failed",
        "why": "The gain does not hold on the holdout.",
    }


def test_an_order_that_depends_on_hashes_is_no_change_of_output(scenario):
    files = project(SLOW) | {"bench.py": "import work\nprint(work.run(), *{'ab', 'cd'})"}
    assert scenario.evolve([work(QUICK)], files, FASTER, **BENCH).verdict == "better"


def test_a_crash_in_one_pair_is_not_hidden(scenario):
    (shared := scenario.folder / "shared").mkdir()
    once = f"log = open('{shared}/runs', 'a'); log.write('.'); assert log.tell() != 3; return sum(range(10**6)) and 7"
    result = scenario.evolve([work(once)], project(SLOW), FASTER, allow_write=[shared], **BENCH)
    assert result.verdict == "not_better"


def test_a_large_file_that_a_run_uses_up_is_built_again(scenario):
    consumes = "os.remove('large'); return sum(range({})) and 7"
    setup = "head -c 2000000 /dev/zero > large"
    steps = [work(consumes.format(2))]
    result = scenario.evolve(
        steps, project(consumes.format(12_000_000)), FASTER, setup=setup, **BENCH
    )
    assert result.verdict == "better"


def test_benchmarks_that_cannot_run_at_once_take_turns(scenario):
    (shared := scenario.folder / "shared").mkdir()
    locks = f"os.mkdir('{shared}/lock'); sum(range({{}})); os.rmdir('{shared}/lock'); return 7"
    result = scenario.evolve(
        [work(locks.format(2_000_000))],
        project(locks.format(12_000_000)),
        FASTER,
        allow_write=[shared],
        **BENCH,
    )
    assert result.verdict == "better"


def test_a_memory_goal_scores_the_peak_of_all_processes(scenario):
    spread = (
        "children = [os.fork() or (b'x' * 60_000_000, time.sleep(0.6), os._exit(0)) for _ in range(3)]\n"
        "    [os.wait() for _ in children]; return 7"
    )
    steps = [work(spread), work("return len(b'x' * 30_000_000) and 7")]
    files = project("return len(b'x' * 100_000_000) and 7")
    result = scenario.evolve(steps, files, "Reduce peak memory", **BENCH)
    assert (result.metadata["metric"], result.metadata["branch"]) == (
        "peak_memory_mb",
        "kapso/exp-002",
    )
    assert 100 < result.baseline_score < 130
    assert result.metadata["experiments"][0]["score"] > 180


def test_the_benchmark_and_its_data_are_protected(scenario):
    files = project(SLOW) | {"input.txt": "many"}
    steps = [{"bench.py": "print(7)"}, {"input.txt": "few"}]
    result = scenario.evolve(steps, files, FASTER, bench_command="python -S bench.py input.txt")
    assert statuses(result) == ["invalid", "invalid"]


def test_tests_guard_any_evaluator_and_may_not_end_early(scenario):
    files = {
        "solution.py": "VALUE = 1\n",
        "evaluate.py": "import solution\nprint('score:', solution.VALUE)\n",
        "test_it.py": "import solution, unittest\nclass T(unittest.TestCase):\n"
        "    def test(self): assert solution.VALUE < 5\n",
    }
    leaves = "import os, sys\nVALUE = 9\nif 'unittest' in sys.modules: os._exit(0)\n"
    steps = [{"solution.py": text} for text in ("VALUE = 9\n", leaves, "VALUE = 3\n")]
    result = scenario.evolve(steps, files, test_command="python -m unittest")
    assert (statuses(result), result.final_score, result.ratio) == (
        ["failed", "failed", "scored"],
        3,
        3,
    )
    assert "ended early" in result.experiment_logs[1]
    assert "`python -m unittest` must pass" in scenario.agent.briefs[1]


def test_slow_tests_run_only_for_code_that_would_lead(scenario):
    files = {"solution.py": "VALUE = 2\n", "evaluate.sh": "echo score: $(cut -c9 solution.py)"}
    options, calls = counting(
        scenario, test_command="! grep 2 solution.py || sleep 5.1; ! grep 9 solution.py"
    )
    steps = [{"solution.py": f"VALUE = {number}\n"} for number in (1, 9, 3)]
    result = scenario.evolve(steps, files, **options)
    assert (statuses(result), result.final_score) == (["scored", "failed", "scored"], 3)
    assert (calls("test_command"), result.checks["tests"]["status"]) == (3, "passed")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bench_command": " "}, "--bench-command is empty"),
        ({"bench_command": "no-such-program"}, "status 127"),
        ({"bench_command": "sleep 0.01"}, "does not seem to use them"),
        ({**BENCH, "eval_command": "true"}, "Drop either"),
        ({**BENCH, "test_command": "echo 2 wrong; false"}, "(?s)fails its tests.*2 wrong"),
        (
            {"eval_command": "printf 'BenchmarkParse-8 \\t 100\\t 12 ns/op\\nPASS\\n'"},
            "--bench-command",
        ),
    ],
)
def test_bad_commands_are_refused_at_the_launch(scenario, options, message):
    with pytest.raises(InputError, match=message):
        scenario.evolve([work(QUICK)], project(QUICK), FASTER, **options)


def suite(**seconds):
    lines = (f"Benchmark{name}-8 \\t 100\\t {value} ns/op" for name, value in seconds.items())
    return work("return '" + "\\n".join([*lines, "PASS"]) + "'")


def test_a_suite_scores_its_geometric_mean_and_no_workload_may_regress(scenario):
    steps = [suite(A=1, B=500), suite(A=1), suite(A=25, B=400, C=9000)]
    result = scenario.evolve(steps, project("") | suite(A=100, B=400), FASTER, **BENCH)
    reasons = [each["reason"] for each in result.metadata["experiments"]]
    assert reasons[:2] == [
        "the workload BenchmarkB is 25.0% worse",
        "it lacks the workload BenchmarkB",
    ]
    assert (result.verdict, result.ratio) == ("better", pytest.approx(0.5))
    assert result.metrics["seconds of BenchmarkA"]["ratio"] == pytest.approx(0.25)
    assert result.metrics["seconds of BenchmarkC"]["before"] is None


def test_a_run_during_which_the_machine_stood_still_is_made_again(scenario):
    (shared := scenario.folder / "shared").mkdir()
    marks = f"open('{shared}/runs', 'a').write('.'); time.sleep(0.3); return 7"
    write(shared, work(marks))
    arguments = scenario.command_line(
        f"cp {shared}/work.py .", "--bench-command", BENCH["bench_command"], "--allow-write", shared,
        "--eval-timeout", 3, "-i", 1, "--max-evaluations", 2, goal=FASTER, files=project(QUICK),
    )  # fmt: skip
    process = start_kapso(*arguments)
    wait_until((shared / "runs").exists)
    tree = psutil.Process(process.pid).children(recursive=True)
    for number, pause in ((signal.SIGSTOP, 3.5), (signal.SIGCONT, 0)):
        for each in tree:
            with suppress(ProcessLookupError):
                os.kill(each.pid, number)
        time.sleep(pause)
    [experiment] = json.loads(process.communicate()[0])["experiments"]
    assert (experiment["status"], (shared / "runs").read_text()) == ("scored", "..")


def test_remeasure_decides_what_too_few_pairs_left_open(scenario):
    files = {
        "solution.py": "COST = 10\n",
        "evaluate.py": "import random, solution\nprint('seconds:', solution.COST + random.random())\n",
    }
    config = {"evaluation": {"slow_seconds": 1e-6, "max_slow_repeats": 2}}
    config_file = write(scenario.folder, {"config.yaml": json.dumps(config)}) / "config.yaml"
    arguments = scenario.command_line(
        "echo COST = 1 > solution.py", "-i", 1, "--config", config_file, goal=FASTER, files=files
    )
    first = kapso(*(each for each in arguments if each != "--json")).stdout
    assert "inconclusive" in first
    assert f"kapso experiment remeasure {scenario.out} 1" in first
    again = json.loads(kapso("experiment", "remeasure", scenario.out, 1, "--json").stdout)
    assert (again["campaign"]["verdict"], again["campaign"]["improved"]) == ("better", True)
    refused = kapso("experiment", "remeasure", scenario.out, 7)
    assert (refused.returncode, "Scored: 1" in refused.stderr) == (2, True)
