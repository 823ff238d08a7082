"""What the guard and `candidate()` cost. Run from the root: python -m benchmarks.referee"""

import asyncio
import statistics
import tempfile
from pathlib import Path

from tests.support.evaluations import evaluation_setup

RUNS = 30
FILES = {
    "solution.py": "def echo(value): return value",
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
            print((await place.evaluator("python eval_calls.py").run()).log)


if __name__ == "__main__":
    asyncio.run(main())
