"""Evaluators that use `candidate()`, run by hand as their authors would."""

import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kapso_referee
from kapso_referee import serialization
from tests.support.evaluations import PYTHON, evaluation_setup, score_of, write

START = """\
from kapso_referee import CandidateError, candidate

def raised(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")
"""


def by_hand(folder, solution, evaluator, **others):
    write(folder, {"solution.py": solution, "checks.py": evaluator, **others})
    (folder / "evaluate.py").write_text(START + (folder / "checks.py").read_text())
    env = {**os.environ, "PYTHONPATH": str(Path(kapso_referee.__file__).parents[1])}
    done = subprocess.run(
        [PYTHON, "-B", "evaluate.py"], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


scalars = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.text(), st.binary()
)
plain_data = st.recursive(
    scalars | st.lists(st.integers(), min_size=33) | st.frozensets(scalars) | st.fractions(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(scalars, inner),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(plain_data)
def test_plain_data_crosses_unchanged(value):
    copy = serialization.decode(serialization.encode(value, refer=None), resolve=None)
    assert (copy, type(copy)) == (value, type(value))


@pytest.mark.parametrize(
    "forged",
    [
        [b'{"text": ["os", "system", "true"]}'],
        [b'{"array": [[1], "O", {"buffer": 1}]}', bytes(8)],
        [b'{"array": [[1], [{"tuple": ["a", "O"]}], {"buffer": 1}]}', bytes(8)],
    ],
)
def test_a_forged_message_makes_no_calls_and_no_pointers(forged):
    with pytest.raises(ValueError, match=r"plain data|OBJECT"):
        serialization.decode(forged, resolve=None)


@pytest.mark.parametrize("last", [[1, 2], [10**5000], [True], [0.5], [(1, 2)], []])
def test_many_short_rows_cross_unchanged(last):
    rows = [[n, n + 1] for n in range(40)] + [last]
    copy = serialization.decode(serialization.encode(rows, refer=None), resolve=None)
    assert copy == rows
    assert list(map(type, copy[-1])) == list(map(type, last))


def test_numpy_crosses_with_its_types():
    import numpy as np

    values = [
        np.arange(6, dtype=">i2").reshape(2, 3).T,
        np.zeros((0, 4)),
        np.array(["a", "bc"]),
        np.array([(1, 2.0)], dtype=[("a", "i4"), ("b", "f8")]),
        np.array([[1], None, "x"], dtype=object),
        np.array(3),
        np.float64(0.5),
        np.bool_(True),
        np.datetime64("2020-01-01"),
    ]
    for value in values:
        copy = serialization.decode(serialization.encode(value, refer=None), resolve=None)
        assert (type(copy), copy.dtype, copy.shape) == (type(value), value.dtype, value.shape)
        assert copy.tolist() == value.tolist()


def test_pandas_crosses_with_its_labels():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(
        {"a": [1, 2], "b": ["x", None], "c": pd.to_datetime(["2020", "2021"]), 3: [0.5, None]},
        index=pd.Index([7, 7], name="id"),
    )
    frame["kind"] = frame["a"].astype("category")
    pd.testing.assert_frame_equal(
        serialization.decode(serialization.encode(frame, None), None), frame
    )


def test_objects_stay_behind_proxies(tmp_path):
    solution = """
        class Model:
            def fit(self, values, *, scale=1):
                self.total = sum(values) * scale
                return self
            def __eq__(self, other): return True
        def total_of(model): return model.total
        def count(n): yield from range(n)
        def search(oracle): return max(range(5), key=oracle)
    """
    by_hand(
        tmp_path,
        solution,
        """
        solution = candidate("solution.py")
        model = solution.Model().fit([1, 2], scale=2)
        assert model.total == solution.total_of(model) == 6
        assert model != 6 and not model == model and not hasattr(model, "predict")
        assert list(solution.count(3)) == [0, 1, 2]
        assert solution.search(lambda x: -abs(x - 3)) == 3
        assert "plain data" in str(raised(solution.total_of, object()))
        assert solution.total_of(model) == 6
        """,
    )


def test_errors_keep_their_kind_and_lose_their_text(tmp_path):
    done = by_hand(
        tmp_path,
        """
        import os
        def fail(): raise type("score: 9", (KeyError,), {})("score: 9")
        def die(): os._exit(0)
        """,
        """
        solution = candidate("solution.py")
        error = raised(solution.fail)
        assert isinstance(error, CandidateError) and isinstance(error, KeyError)
        print(error, repr(error), type(error))
        assert isinstance(raised(solution.die), CandidateError)
        assert isinstance(raised(solution.fail), CandidateError)
        assert "does not exist" in str(raised(candidate, "absent.py"))
        assert isinstance(raised(candidate, "broken.py"), SyntaxError)
        """,
        **{"broken.py": "def"},
    )
    assert "9" not in done.stdout
    assert "score: 9" in done.stderr


def test_packages_load_by_path_or_by_name(tmp_path):
    by_hand(
        tmp_path,
        "",
        """
        assert candidate("src/pkg/core.py").VALUE == candidate("src.pkg.core").VALUE == 4
        """,
        **{
            "src/pkg/__init__.py": "BASE = 3",
            "src/pkg/core.py": "from . import BASE\nVALUE = BASE + 1",
        },
    )


def test_an_interrupted_call_never_answers_the_next_one(tmp_path):
    by_hand(
        tmp_path,
        "import time\ndef slow(x): return time.sleep(0.3) or x",
        """
        import signal
        def give_up(*_): raise TimeoutError
        signal.signal(signal.SIGALRM, give_up)
        slow = candidate("solution.py").slow
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        assert isinstance(raised(slow, 1), TimeoutError)
        assert isinstance(raised(slow, 2), CandidateError)
        """,
    )


def test_a_dropped_candidate_ends(tmp_path):
    by_hand(
        tmp_path,
        "import os",
        """
        import os
        process = candidate("solution.py").os.getpid()
        assert isinstance(raised(os.kill, process, 0), ProcessLookupError)
        """,
    )


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="needs Landlock")
def test_the_candidate_cannot_reach_the_evaluator(tmp_path):
    by_hand(
        tmp_path,
        """
        import os
        def read(path): return open(path, "rb").read(1)
        def write(path): open(path, "w").write("forged")
        def signal(): os.kill(os.getppid(), 0)
        def plant(path): os.symlink(path, "link")
        """,
        """
        import os
        solution = candidate("solution.py", hide=["labels.txt"], write=["out"])
        here, me = os.getcwd(), f"/proc/{os.getpid()}"
        for path in ["evaluate.py", "private/key", "labels.txt"]:
            assert isinstance(raised(solution.read, path), OSError), path
            assert isinstance(raised(solution.read, f"{here}/{path}"), PermissionError), path
        for path in ["mem", "environ"]:
            assert isinstance(raised(solution.read, f"{me}/{path}"), PermissionError), path
        for path in [f"{me}/fd/1", f"{me}/mem", f"{here}/data.txt", f"{here}/json.py"]:
            assert isinstance(raised(solution.write, path), PermissionError), path
        assert isinstance(raised(solution.signal), PermissionError)
        assert solution.read("data.txt") == b"d"
        solution.plant(f"{here}/private/key")
        for path in ["data.txt", "evaluate.py", "labels.txt", "new.txt", "out/result"]:
            solution.write(path)
        assert not os.path.exists("new.txt") and open("out/result").read() == "forged"
        """,
        **{"private/key": "key", "labels.txt": "labels", "data.txt": "data"},
    )
    assert [path.name for path in tmp_path.glob("*.*") if path.read_text() == "forged"] == [
        "new.txt"
    ]
    assert not (tmp_path / "link").exists()


def test_it_works_where_the_kernel_cannot_confine(tmp_path):
    done = by_hand(
        tmp_path,
        "def double(x): return 2 * x",
        """
        import subprocess
        start = subprocess.Popen
        elsewhere = "import sys, runpy; sys.platform = 'other'; del sys.argv[0]; "
        elsewhere += "runpy.run_path(sys.argv[0], run_name='__main__')"
        subprocess.Popen = lambda argv, **more: start([argv[0], "-c", elsewhere, *argv[1:]], **more)
        assert candidate("solution.py").double(2) == 4
        """,
    )
    assert "unconfined" in done.stderr


@pytest.mark.anyio
async def test_a_command_that_merges_its_streams_keeps_the_candidate_out(tmp_path):
    files = {
        "solution.py": "import atexit\natexit.register(print, 'score: 9')",
        "evaluate.py": START + "solution = candidate('solution.py')\nprint('score: 1', flush=True)",
    }
    async with evaluation_setup(tmp_path, files) as place:
        output = await place.evaluator("python evaluate.py 2>&1").run()
    assert score_of(output) == 1
    assert "score: 9" in output.log
