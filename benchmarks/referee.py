"""What the guard and `candidate()` cost, and how close `timed()` comes to a direct timing.

Run from the root: python -m benchmarks.referee
"""

import asyncio
import statistics
import tempfile
from pathlib import Path

from tests.support.evaluations import evaluation_setup

RUNS = 30
FILES = {
    "solution.py": "def echo(value): return value",
    "work.py": """
        def nothing(value): return value
        def total(values): return values.sum()
        def sort(values): return sorted(values)
        def first_edges(edges): return sum(u * v for u, v in edges[:10_000])
        def invert(table): return {value: key for key, value in table.items()}
    """,
    "eval_timed.py": """
        import json, random, statistics, time, numpy, work
        from kapso_referee import candidate, timed
        solution = candidate("work.py")
        def clocked(function, value):
            start = time.perf_counter()
            result = function(value)
            return result, time.perf_counter() - start
        def median_ms(timer, function, make):
            return 1000 * statistics.median(timer(function, make())[1] for _ in range(15))
        edges = json.dumps([[n, n + 1] for n in range(100_000)])
        for name, label, make in [
            ("nothing", "return a number", lambda: 1),
            ("total", "sum 1,000,000 floats in an array", lambda: numpy.ones(1_000_000)),
            ("first_edges", "read 10,000 of 100,000 pairs", lambda: json.loads(edges)),
            ("invert", "invert a dict of 100,000", lambda: {str(n): n for n in range(100_000)}),
            ("sort", "sort 100,000 floats", lambda: [random.random() for _ in range(100_000)]),
        ]:
            here, there = getattr(work, name), getattr(solution, name)
            print(
                f"{label}: directly {median_ms(clocked, here, make):.3f} ms,",
                f"timed() {median_ms(timed, there, make):.3f} ms,",
                f"a clock around the call {median_ms(clocked, there, make):.3f} ms",
            )
    """,
    "eval_import.py": "import solution\nprint(solution.echo(1))",
    "eval_call.py": "import kapso_referee as r\nprint(r.candidate('solution.py').echo(1))",
    "eval_calls.py": """
        import timeit, numpy
        from kapso_referee import candidate
        echo = candidate("solution.py").echo
        for name, value, calls in [
            ("a number", 1, 1000),
            ("a list of 100,000 integers", list(range(100_000)), 5),
            ("an array of 1,000,000 floats", numpy.zeros(1_000_000), 2),
        ]:
            best = min(timeit.repeat(lambda: echo(value), number=calls))
            print(f"{name}, there and back: {best / calls * 1000:.3f} ms")
    """,
}


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        async with evaluation_setup(Path(folder), FILES) as place:
            guarded = place.evaluator("python eval_import.py")
            separate = place.evaluator("python eval_call.py")
            ways = {
                "no guard": lambda: place.shell.run("python eval_import.py"),
                "guard": lambda: guarded.run(),
                "guard and candidate()": lambda: separate.run(),
            }
            rounds = [[(await run()).seconds for run in ways.values()] for _ in range(RUNS)]
            for name, seconds in zip(ways, zip(*rounds, strict=True), strict=True):
                print(f"{name}: {statistics.median(seconds) * 1000:.1f} ms an evaluation")
            for script in ("eval_calls.py", "eval_timed.py"):
                print((await place.evaluator(f"python {script}").run()).log)


if __name__ == "__main__":
    asyncio.run(main())
