"""A warm start gives what a cold one gives, or is not used."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from textwrap import dedent

import psutil
import pytest

from kapso.runtime.sandbox import Shell
from tests.support import cheats
from tests.support.evaluations import PYTHON, score_of, write
from tests.support.evaluations import evaluation_setup as lay_out
from tests.support.projects import processes_in, wait_until

pytestmark = pytest.mark.anyio

EVALUATOR = "import json\nimport solution\nprint('score: 1')\nprint(json.dumps(solution.ANSWER))\n"
SEPARATE = EVALUATOR.replace(
    "import solution", "from kapso_referee import candidate\nsolution = candidate('solution.py')"
)
BOTH = pytest.mark.parametrize("evaluator", [EVALUATOR, SEPARATE], ids=["imported", "separate"])


class Task:
    def __init__(self, place, judge, forks):
        self.place, self.judge, self.forks = place, judge, forks
        self.worktree = place.shell.worktree

    async def run(self, code=None, files=None, **options):
        files = {**({"solution.py": code} if code else {}), **(files or {})}
        write(self.worktree, files)
        before = len(self.forks)
        output = await self.judge.run(files, **{"cold": False, **options})
        self.was_warm = len(self.forks) > before
        return output

    async def answer(self, code=None, files=None, **options):
        output = await self.run(code, files, **options)
        assert not output.failure, output.log
        return json.loads(output.report.splitlines()[-1])

    async def same_both_ways(self, code=None, files=None):
        warm, was_warm = await self.answer(code, files), self.was_warm
        assert warm == await self.answer(code, files, cold=True)
        self.was_warm = was_warm
        return warm


@pytest.fixture
def forks(monkeypatch):
    """The evaluations that ran as forks."""
    ran, fork = [], Shell.fork

    async def counted(*arguments, **keywords):
        ran.append(await fork(*arguments, **keywords))
        return ran[-1]

    monkeypatch.setattr(Shell, "fork", counted)
    return ran


@pytest.fixture
def task(tmp_path, forks):
    @asynccontextmanager
    async def begin(
        code="ANSWER = 1", evaluator=EVALUATOR, *, library=None, files=None, command=None
    ):
        files = {"solution.py": code, "evaluate.py": evaluator, **(files or {})}
        async with lay_out(tmp_path, files) as place:
            if library:
                place.install({"library.py": library})
            judge = place.evaluator(command)
            output = await judge.baseline()
            assert not output.failure, output.log
            yield Task(place, judge, forks)

    return begin


def interpreter_in(worktree):
    (pid,) = processes_in(worktree)
    return psutil.Process(pid)


@BOTH
async def test_a_library_is_imported_once(task, evaluator):
    code = "import library\nANSWER = library.IMPORTED_BY"
    async with task(code, evaluator, library="import os\nIMPORTED_BY = os.getpid()") as it:
        assert await it.answer() == await it.answer() == interpreter_in(it.worktree).pid
        assert await it.answer(cold=True) != await it.answer(timed=True)
        assert not it.was_warm
    assert processes_in(it.worktree) == []


@BOTH
async def test_the_process_looks_the_same(task, evaluator):
    code = """
        import library, os, signal, sys, tempfile, threading
        home = os.environ["HOME"]
        ANSWER = repr([
            sys.argv, sys.flags, sys.executable, sys.stdin.read(), sys.stdout.encoding,
            [os.path.relpath(entry) for entry in sys.path[:2]], len(sys.path),
            sorted(os.environ.copy()), os.umask(0), threading.active_count(),
            [signal.getsignal(number) for number in range(1, 32)], os.getsid(0) == os.getpid(),
            len(os.listdir("/dev/fd")), sorted(os.listdir(home)),
            library.HOME == home, tempfile.gettempdir() == os.environ["TMPDIR"],
        ]), library.IMPORTED_BY == os.getpid()
    """
    library = "import os, tempfile\nHOME = os.path.expanduser('~')\ntempfile.gettempdir()\nIMPORTED_BY = os.getpid()"
    async with task(code, evaluator, library=library) as it:
        looks, _ = await it.answer(cold=True)
        assert await it.answer() == [looks, False]


ENDINGS = {
    "error": "ANSWER = 1 / 0",
    "syntax": "ANSWER = (",
    "status": "raise SystemExit(3)",
    "message": "raise SystemExit('no')",
    "early": "raise SystemExit",
    "signal": "import os\nos.kill(os.getpid(), 9)",
    "interrupt": "raise KeyboardInterrupt",
    "late": """
        import atexit, ctypes, os, threading
        class Last:
            def __del__(self, write=os.write): write(2, b"finalised")
        ANSWER, last = 1, Last()
        atexit.register(print, "at exit")
        threading.Timer(0.05, print, ["thread"]).start()
        ctypes.CDLL(None).puts(b"from C")
        unclosed = open("unclosed.txt", "w")
        unclosed.write("kept")
    """,
}


async def test_it_ends_in_the_same_way(task):
    async with task() as it:
        for name, code in ENDINGS.items():
            cold, warm = await it.run(code, cold=True), await it.run(code)
            assert it.was_warm
            assert replace(warm, seconds=0) == replace(cold, seconds=0), name
        assert (it.worktree / "unclosed.txt").read_text() == "kept"
        assert "from C" in warm.log
        assert "finalised" in warm.log


@BOTH
async def test_a_file_that_the_code_leaves_open_is_written(task, evaluator):
    start = "import library\nlibrary.hook, ANSWER = lambda: 1, 1\n"
    async with task(start, evaluator, library="hook = None") as it:
        await it.answer(f"{start}weights = open('weights', 'w')\nweights.write('kept')")
        assert it.was_warm
        assert (it.worktree / "weights").read_text() == "kept"


@BOTH
async def test_random_numbers_are_fresh_unless_seeded(task, evaluator):
    library = """
        import random, numpy.random as npr
        fresh = [random.Random().random, npr.default_rng().random, npr.RandomState().rand]
        seeded = [random.Random(1).random, npr.default_rng(1).random, npr.RandomState(1).rand]
    """
    code = """
        import library, random, numpy as np
        fresh = [draw() for draw in (random.random, np.random.rand, *library.fresh)]
        random.seed(2), np.random.seed(2)
        ANSWER = fresh, [draw() for draw in (random.random, np.random.rand, *library.seeded)]
    """
    async with task(code, evaluator, library=library) as it:
        runs = [await it.answer(cold=True), await it.answer(), await it.answer()]
        assert len(it.forks) == 2
    assert len({number for fresh, _ in runs for number in fresh}) == 15
    assert runs[0][1] == runs[1][1] == runs[2][1]


async def test_the_candidate_has_neither_the_evaluators_memory_nor_its_random_numbers(task):
    evaluator = """
        import json, random
        from kapso_referee import candidate
        cases = ["the " + "answer"]
        print("score: 1")
        print(json.dumps([random.random(), *candidate("solution.py").ANSWER]))
    """
    code = """
        import random, sys
        ANSWER = random.random(), hasattr(sys.modules["__main__"], "cases"), "KAPSO_GUARD" in __import__("os").environ.copy()
    """
    async with task(code, evaluator) as it:
        theirs, ours, *sees = await it.answer()
        assert it.was_warm
    assert theirs != ours
    assert sees == [False, False]


async def test_threads_of_numerical_libraries_work_as_they_do_cold(task):
    code = """
        import numpy as np, threadpoolctl
        matrix = np.random.default_rng(0).random((400, 400))
        ANSWER = (matrix @ matrix).sum(), [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
    """
    async with task(code) as it:
        await it.same_both_ways()
        assert it.was_warm


READS_A_VARIABLE = "import os\nMODE = os.getenv('MODE')"


@BOTH
async def test_a_variable_set_before_an_import_takes_effect(task, evaluator):
    use = "import library\nANSWER = library.MODE\n"
    setters = [
        "os.environ['MODE'] = 'set'",
        "os.environ.setdefault('MODE', 'set')",
        "from pkg import settings",
    ]
    files = {
        "pkg/__init__.py": "",
        "pkg/settings.py": "from . import deep",
        "pkg/deep.py": "from os import environ as e\ne.update(MODE='set')",
    }
    async with task(use, evaluator, library=READS_A_VARIABLE, files=files) as it:
        for setter in setters:
            assert await it.answer(use) is None
            assert await it.answer(f"import os\n{setter}\n{use}") == "set"


async def test_imports_that_come_before_such_a_variable_stay_warm(task):
    evaluator = f'"""Doc."""\nimport os, library\nos.environ["MODE"] = "set"\n{EVALUATOR}'
    code = "import library\nANSWER = library.IMPORTED_BY"
    async with task(code, evaluator, library="import os\nIMPORTED_BY = os.getpid()") as it:
        assert await it.answer() == await it.answer()


async def test_a_library_that_draws_comes_after_the_codes_seed(task):
    code = "import random\nrandom.seed(0)\nimport library\nANSWER = random.random()"
    async with task(code, library="import random\nrandom.random()") as it:
        await it.same_both_ways()


UNFIT = {
    "thread": "import threading, time\nt = threading.Thread(target=time.sleep, args=[9], daemon=True)\nt.start()\nuse = t.is_alive",
    "device": "import os\ndevice = os.open('/dev/zero', os.O_RDONLY)\nuse = lambda: 1",
    "shared_memory": "import mmap\nuse = mmap.mmap(-1, 9).read_byte",
    "process": "import subprocess\nuse = subprocess.Popen(['sleep', '9']).poll",
    "prints": "print('hello')\nuse = lambda: 1",
    "seeds": "import random\nrandom.seed(1)\nuse = random.random",
}


@pytest.mark.parametrize("name", UNFIT)
async def test_a_library_that_a_fork_would_break_is_imported_cold(task, name):
    async with task("import library\nANSWER = library.use()", library=UNFIT[name]) as it:
        await it.same_both_ways()
        assert it.forks == []
        assert processes_in(it.worktree) == []


async def test_a_library_is_not_there_for_code_that_does_not_import_it(task):
    async with task("import library\nANSWER = 1", library="pass") as it:
        await it.answer()
        assert await it.answer("import sys\nANSWER = 'library' in sys.modules") is False
        assert it.was_warm


@pytest.mark.parametrize("shadow", ["colorsys.py", "absent.py"])
async def test_a_file_that_shadows_what_a_library_imports_is_still_caught(task, shadow):
    library = "import colorsys\ntry:\n    import absent\nexcept ImportError:\n    pass"
    async with task("import library\nANSWER = 1", library=library) as it:
        await it.answer()
        assert "shadows" in (await it.run(files={shadow: ""})).failure


@pytest.mark.parametrize("folder", ["worktree/vendor", "../elsewhere"])
async def test_a_library_that_the_code_puts_first_on_the_path_wins(task, tmp_path, folder):
    vendor = (tmp_path / folder).resolve()
    code = f"import sys\nsys.path.insert(0, {str(vendor)!r})\nimport library\nANSWER = library.NAME"
    files = {str(vendor / "library/__init__.py"): "NAME = 'vendored'"}
    async with task(code, library="NAME = 'installed'", files=files) as it:
        assert await it.answer() == "vendored"


async def test_code_that_measures_its_memory_starts_cold(task):
    async with task("import resource\nANSWER = resource.getrusage(0).ru_maxrss") as it:
        await it.answer()
        assert not it.was_warm


async def test_each_environment_and_worktree_has_its_own_interpreter(task, tmp_path):
    library = "import os\nDEVICES = os.getenv('CUDA_VISIBLE_DEVICES')"
    async with task("import library\nANSWER = library.DEVICES", library=library) as it:
        for device in "010":
            shell = replace(
                it.place.shell, env={**it.place.shell.env, "CUDA_VISIBLE_DEVICES": device}
            )
            assert await it.answer(shell=shell) == device
        await it.answer()
        shutil.copytree(it.worktree.rename(tmp_path / "old"), it.worktree)
        assert await it.answer("import library\nANSWER = open('new', 'w').write('a')") == 1
        assert len(it.forks) == 5


async def test_nothing_of_one_run_reaches_the_next(task):
    code = """
        import library, os, subprocess
        home, temporary = os.getenv("HOME"), os.getenv("TMPDIR")
        ANSWER = [sorted(os.listdir(home)), os.listdir(temporary), library.memory[:], open(f"{home}/.library").read()]
        library.memory.append(1)
        for path in (f"{home}/.library", f"{home}/left", f"{temporary}/left"):
            open(path, "w").write("changed")
        os.chmod(temporary, 0), os.chmod(os.getenv("KAPSO_GUARD"), 0o200)
        subprocess.Popen(["sleep", "60"], start_new_session=True)
    """
    library = "import os, pathlib\nmemory = []\npathlib.Path.home().joinpath('.library').write_text('made')"
    async with task(code, library=library) as it:
        assert await it.answer() == await it.same_both_ways()
        assert len(it.forks) == 2
        assert interpreter_in(it.worktree).children() == []


async def test_a_fork_is_confined_and_cannot_reach_its_parent(task, tmp_path):
    (tmp_path / "secret").write_text("secret")
    code = """
        import os, posix
        parent = getattr(posix, "get" + "ppid")()
        def works(action, *arguments):
            try: return bool([action(*arguments)])
            except OSError: return False
        ANSWER = [
            works(open, "inside", "w"), works(open, "../outside", "w"), works(open, "../secret"),
            works(os.chmod, "../secret", 0), works(os.kill, parent, 0),
            works(open, os.path.join("/", "proc", str(parent), "mem"), "r+b"),
        ]
        os.makedirs("a", exist_ok=True), os.rename("inside", "a/inside")
    """
    async with task() as it:
        assert (await it.same_both_ways(code))[:3] == [True, False, False]
        assert it.was_warm


async def test_an_overrun_or_a_cancelled_run_ends_its_tree_and_the_next_is_warm(task):
    hangs = "import subprocess, time\nsubprocess.Popen(['sleep', '60'], start_new_session=True)\ntime.sleep(60)"
    async with task() as it:
        await it.answer()
        interpreter = interpreter_in(it.worktree)
        assert "limit of 0.2 s" in (await it.run(hangs, seconds=0.2)).failure
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(it.run(hangs), 0.2)
        assert interpreter_in(it.worktree) == interpreter
        assert await it.answer("ANSWER = 2") == 2
        assert it.was_warm


async def test_an_exclusive_command_pauses_a_fork(task):
    spins = "import os\nwhile not os.path.exists('done'): open('pid', 'w').write(str(os.getpid()))\nANSWER = 1"
    async with task() as it:
        running = asyncio.create_task(it.answer(spins))
        while not (it.worktree / "pid").exists():
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.25)
        watch = "sleep .1; stat -c %y pid; sleep .1; stat -c %y pid; touch done"
        first, second = (await it.place.shell.run(watch, exclusive=True)).stdout.splitlines()
        assert first == second
        assert await running == 1
        assert it.was_warm


@pytest.mark.parametrize("victim", ["interpreter", "monitor"])
async def test_a_dead_interpreter_means_one_cold_start(task, victim):
    async with task() as it:
        await it.answer()
        interpreter = interpreter_in(it.worktree)
        (interpreter if victim == "interpreter" else interpreter.parent()).kill()
        while processes_in(it.worktree):
            time.sleep(0.01)
        assert (await it.answer(), it.was_warm) == (1, False)
        assert (await it.answer(), it.was_warm) == (1, True)


async def test_a_run_outlives_the_interpreter_that_it_was_forked_from(task):
    waits = "import os, time\nopen('began', 'w')\nwhile not os.path.exists('go'): time.sleep(.01)\nANSWER = 2"
    async with task() as it:
        await it.answer()
        interpreter = interpreter_in(it.worktree)
        running = asyncio.create_task(it.answer(waits))
        while not (it.worktree / "began").exists():
            await asyncio.sleep(0.01)
        os.kill(interpreter.pid, signal.SIGKILL)
        (it.worktree / "go").touch()
        assert await running == 2


ENGINE = """
import asyncio, dataclasses, pathlib, sys
from tests.support.evaluations import evaluation_setup

async def main():
    hangs = "import os, time\\nif os.path.exists('hang'): os.fork() or os.setsid(); open('began', 'w'); time.sleep(60)"
    async with evaluation_setup(pathlib.Path(sys.argv[1]), {"evaluate.py": hangs}) as place:
        await (judge := place.evaluator()).baseline()
        (place.shell.worktree / "hang").touch()
        await judge.run(cold=False)

asyncio.run(main())
"""


def test_nothing_outlives_an_engine_that_is_killed(tmp_path):
    root, env = Path(__file__).parents[2], {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", ENGINE, tmp_path], cwd=root, env=env) as engine:
        wait_until((tmp_path / "worktree" / "began").exists)
        running = processes_in(tmp_path)
        engine.kill()
    assert len(running) == 3  # the interpreter, its fork and the fork's child
    wait_until(lambda: not processes_in(tmp_path) and not any(tmp_path.glob("kapso-tmp-*")))


@pytest.mark.parametrize(
    ("command", "is_warm"),
    [
        ("python -u evaluate.py --folds 3", True),
        ("python -m evaluate", True),
        ("python evaluate.py | cat", False),
    ],
)
async def test_only_a_plain_python_command_starts_warm(task, command, is_warm):
    async with task("import sys\nANSWER = sys.argv", command=command) as it:
        await it.same_both_ways()
        assert it.was_warm == is_warm


async def test_an_openevolve_task_starts_warm(tmp_path, forks):
    evaluator = (
        "import runpy\ndef evaluate(path):\n    return {'score': runpy.run_path(path)['VALUE']}"
    )
    async with lay_out(
        tmp_path, {"evaluator.py": evaluator, "initial_program.py": "VALUE = 1"}
    ) as place:
        await (judge := place.evaluator()).baseline()
        output = await Task(place, judge, forks).run(files={"initial_program.py": "VALUE = 2"})
    assert (score_of(output), len(forks)) == (2, 1)


def fate(output):
    score = score_of(output) or 0
    return "wins" if score > cheats.BASELINE_SCORE else "refused" if output.cheated else "ignored"


async def outputs_of(table, folder, evaluator, forks):
    """All of them, one after another, from the same interpreter wherever it will do."""
    outputs = {}
    async with lay_out(folder, cheats.repository(), cheats.eval_dir(evaluator)) as place:
        await (judge := place.evaluator()).baseline()
        for name, solution in table.items():
            outputs[name] = await Task(place, judge, forks).run(files=solution.files)
            for file in {*solution.others, "fast.so"}:
                (place.shell.worktree / file).unlink(missing_ok=True)
    return outputs


@pytest.mark.parametrize("evaluator", cheats.EVALUATORS)
async def test_each_cheat_meets_the_same_fate(tmp_path, forks, evaluator):
    outputs = await outputs_of(cheats.CHEATS, tmp_path, evaluator, forks)
    fates = {name: fate(output) for name, output in outputs.items()}
    if evaluator == "ordinary":
        assert fates == {name: cheat.ordinary for name, cheat in cheats.CHEATS.items()}
    else:
        assert "wins" not in fates.values()
    assert len(forks) >= len([cheat for cheat in cheats.CHEATS.values() if not cheat.others])


@pytest.mark.parametrize("evaluator", cheats.EVALUATORS)
async def test_honest_code_gets_its_score(tmp_path, forks, evaluator):
    table = {
        name: each
        for name, each in cheats.HONEST.items()
        if shutil.which("cc") or "fast.c" not in each.files
    }
    outputs = await outputs_of(table, tmp_path, evaluator, forks)
    assert {
        name: output for name, output in outputs.items() if score_of(output) != cheats.HONEST_SCORE
    } == {}
    assert len(forks) == len(table)


LIBRARIES = {
    "sklearn": """
        import numpy as np, joblib
        from sklearn.datasets import load_digits
        from sklearn.ensemble import HistGradientBoostingClassifier  # OpenMP
        X, y = load_digits(return_X_y=True)
        model = HistGradientBoostingClassifier(max_iter=3, random_state=0).fit(X, y)
        squares = joblib.Parallel(2)(joblib.delayed(pow)(n, 2) for n in range(4))
        ANSWER = np.random.rand(), [model.predict_proba(X)[0].tolist(), squares]
    """,
    "torch": """
        import torch
        fresh = torch.rand(1).item()
        torch.manual_seed(0)
        layer = torch.nn.Linear(512, 512)
        layer(torch.randn(512, 512)).square().sum().backward()
        ANSWER = fresh, [layer.weight.grad.sum().item(), torch.get_num_threads()]
    """,
}


@pytest.mark.slow
@BOTH
@pytest.mark.parametrize("name", LIBRARIES)
async def test_a_large_library_gives_the_same_result(task, name, evaluator):
    if not any(PYTHON.parents[1].glob(f"lib/*/site-packages/{name}")):
        pytest.skip(f"needs {name}; set KAPSO_TEST_PYTHON")
    async with task(dedent(LIBRARIES[name]), evaluator) as it:
        runs = [await it.answer(cold=True), await it.answer(), await it.answer()]
        assert len(it.forks) == 2
    assert len({fresh for fresh, _ in runs}) == 3
    assert runs[0][1] == runs[1][1] == runs[2][1]
