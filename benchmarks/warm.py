"""The CPU time of one confined and guarded evaluation, cold and warm. It needs Linux.

python -m benchmarks.warm
"""

import asyncio
import tempfile
import time
from pathlib import Path

import psutil

from tests.support.evaluations import evaluation_setup, score_of

DIRECT = "import solution\nprint('score:', solution.VALUE)\n"
SEPARATE = "from kapso_referee import candidate\nprint('score:', candidate('solution.py').VALUE)\n"
HEAVY = "import sklearn.linear_model\n"
CASES = {
    "Imports a trivial solution": (DIRECT, ""),
    "Calls it through `candidate()`": (SEPARATE, ""),
    "Imports scikit-learn": (HEAVY + DIRECT, ""),
    "Calls code that imports scikit-learn through `candidate()`": (SEPARATE, HEAVY),
}


def cpu_seconds():
    """Of this process and all below it, those that have ended included."""
    time.sleep(0.05)
    total = time.process_time()
    for child in psutil.Process().children(recursive=True):
        own = int(Path(f"/proc/{child.pid}/schedstat").read_text().split()[0]) / 1e9
        total += own + child.cpu_times().children_user + child.cpu_times().children_system
    return total


async def milliseconds(evaluator_text, imports, *, cold, runs):
    files = {"solution.py": imports + "VALUE = 1\n", "evaluate.py": evaluator_text}
    with tempfile.TemporaryDirectory() as folder:
        async with evaluation_setup(Path(folder), files) as rig:
            evaluator = rig.evaluator()
            await evaluator.baseline()
            await evaluator.run(["solution.py"], cold=cold)
            before = cpu_seconds()
            for _ in range(runs):
                assert score_of(await evaluator.run(["solution.py"], cold=cold)) == 1
            return 1000 * (cpu_seconds() - before) / runs


def main():
    for name, case in CASES.items():
        cold = asyncio.run(milliseconds(*case, cold=True, runs=10))
        warm = asyncio.run(milliseconds(*case, cold=False, runs=100))
        print(f"| {name} | {cold:.0f} | {warm:.1f} |")


if __name__ == "__main__":
    main()
