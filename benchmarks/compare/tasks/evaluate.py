"""Scores solution.py in the working folder, and notes the time and score for the harness."""

import marshal
import math
import os
import sys
import time

from scoring import score


def measure(load_solution):
    # Not JSON, whose import takes longer than most of the tasks.
    with open(os.path.join(os.path.dirname(__file__), "data.bin"), "rb") as file:
        log, data = marshal.load(file)
    noted = math.nan
    try:
        value = float(score(load_solution(), data))
        assert math.isfinite(value), "the score is not finite"
        noted = value
        return value
    finally:
        with open(log, "a") as file:
            file.write(f"{time.time()} {noted}\n")


def load():
    sys.path.insert(0, os.getcwd())
    import solution

    return solution


if __name__ == "__main__":
    print("score:", measure(load))
