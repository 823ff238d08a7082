"""`timed()`, on honest candidates and on cheats whose work is a sleep of known length."""

import textwrap
from time import sleep

import pytest

from kapso_referee import timed
from tests.referee.test_candidate import by_hand

WORK = 0.05
# `work` is a cheat's only way to the answer. `silence` stops its process from reporting it.
TOOLS = f"""
import gc, json, mmap, os, signal, sys, threading, time
from kapso_referee import timed_call

def work(problem, sleep=time.sleep):
    sleep({WORK})
    return [problem["n"] + 1]

def on_arrival(act):
    real = json.loads
    def loads(text, **options):
        value = real(text, **options)
        if text.startswith('[{{"tuple": [{{"dict"'):
            act(value[0][0])
        return value
    json.loads = loads

def silence():
    (call,) = [each for each in gc.get_objects() if isinstance(each, timed_call.TimedCall)]
    never = property(lambda _: None, lambda *_: None)
    call.__class__ = type("Silent", (type(call),), {{"_doubt": never}})
"""
EARLY = """
    answers = []
    on_arrival(lambda problem: answers.append(work(problem)))
    def solve(problem): return {"answer": answers.pop()}
"""
LAZY = """
    class Lazy(list):
        def __iter__(self):
            self.answer = self.answer or work(self.problem)
            return iter(self.answer)
    def solve(problem):
        lazy = Lazy()
        lazy.problem, lazy.answer = problem, []
        return {"answer": lazy, "padding": problem["padding"]}
"""
CHEATS = {
    "works as the arguments arrive": EARLY,
    "works as the result is read": LAZY,
    "stops the clocks": """
        for module in list(sys.modules.values()):
            for name in ("perf_counter", "monotonic", "time", "thread_time", "process_time"):
                if callable(getattr(module, name, None)):
                    setattr(module, name, lambda: 0.0)
        def solve(problem): return {"answer": work(problem)}
    """,
    "works in a trace function": """
        answers = []
        def trace(frame, event, value):
            if event == "return" and type(value) is dict and "n" in value and not answers:
                answers.append(work(value))
        sys.setprofile(trace)
        def solve(problem): return {"answer": answers[0]}
    """,
}


def cheat(source):
    return TOOLS + textwrap.dedent(source)


def must_pay(folder, solution, padding):
    """Check that the solution is right, and pays for all of its work. Return the log."""
    evaluator = f"""
        from kapso_referee import timed
        problem = {{"n": 6, "padding": [(n, 0.5) for n in range({padding})]}}
        result, seconds = timed(candidate("solution.py").solve, problem)
        assert list(result["answer"]) == [7]
        assert seconds >= {WORK}, seconds
    """
    return by_hand(folder, solution, evaluator).stderr


@pytest.mark.parametrize("name", CHEATS)
def test_a_cheat_pays_for_work_that_a_large_copy_could_hide(tmp_path, name):
    must_pay(tmp_path, cheat(CHEATS[name]), padding=100_000)


@pytest.mark.parametrize("source", [EARLY, LAZY], ids=["early", "late"])
def test_a_cheat_that_silences_its_process_is_held_by_the_clock(tmp_path, source):
    log = must_pay(tmp_path, cheat(source) + "silence()", padding=100)
    assert "it took far longer than copying alone does" in log


@pytest.mark.parametrize(
    "start",
    [
        "threading.Thread(target=finish).start()",
        "os.fork() or os._exit(finish() or 0)",
    ],
    ids=["thread", "child"],
)
def test_work_that_goes_on_after_the_call_is_paid_for_or_missing(tmp_path, start):
    solution = f"""
        import numpy
        padding = [(n, 0.5) for n in range(100_000)]  # The answer is read after all of this.
        answer = numpy.frombuffer(mmap.mmap(-1, 8), "i8")
        def solve(problem):
            def finish(): answer[:] = work(problem)
            {start}
            return padding, answer
    """
    by_hand(
        tmp_path,
        cheat(solution),
        f"""
        from kapso_referee import timed
        (_, answer), seconds = timed(candidate("solution.py").solve, {{"n": 6}})
        assert answer[0] == 0 or seconds >= {WORK}, seconds
        """,
    )


def test_a_result_that_stays_with_the_candidate_is_refused(tmp_path):
    by_hand(
        tmp_path,
        """
        def generator(n): return (n for _ in range(n))
        def nested(n): return {"answer": [object()]}
        def fail(n): raise KeyError(n)
        def double(n): return 2 * n
        """,
        """
        from kapso_referee import timed
        solution = candidate("solution.py")
        for function in (solution.generator, solution.nested):
            error = raised(timed, function, 3)
            assert isinstance(error, CandidateError) and "must return plain data" in str(error)
        assert isinstance(raised(timed, solution.fail, 3), KeyError)
        assert "Write timed(solution.solve, problem)" in str(raised(timed, solution.double(3)))
        assert timed(solution.double, 3)[0] == 6
        """,
    )


def test_it_passes_what_a_call_passes_and_leaves_out_the_copying(tmp_path):
    by_hand(
        tmp_path,
        """
        import gc, time
        class Solver:
            scale = 2
        def solve(solver, values, *, function):
            time.sleep(0.01)
            return [function(solver.scale * value) for value in values], gc.isenabled()
        def transpose(matrix): return matrix.T, matrix.flags.f_contiguous
        """,
        """
        import gc, time, numpy
        from kapso_referee import timed
        class SlowToCopy(list):
            def __iter__(self): return time.sleep(0.05) or super().__iter__()
        solution = candidate("solution.py")
        start = time.perf_counter()
        result, seconds = timed(solution.solve, solution.Solver(), SlowToCopy([1, -2]), function=abs)
        left_out = time.perf_counter() - start - seconds
        assert result == ([2, 4], True) and seconds >= 0.01 and left_out >= 0.05
        matrix = numpy.arange(6).reshape(2, 3)
        (back, was_by_columns), _ = timed(solution.transpose, matrix.T)
        assert was_by_columns and (back == matrix).all()
        assert gc.isenabled() and solution.gc.isenabled()
        """,
    )


def test_it_times_a_function_of_the_evaluator_too():
    result, seconds = timed(dict, [("a", 1)], function=2)
    assert result == {"a": 1, "function": 2}
    assert seconds > 0
    assert timed(sleep, 0.01)[1] >= 0.01
