"""How the referee does on simulated noise. From the repository root: python -m benchmarks.noise"""

import argparse
import asyncio
import timeit

from kapso.journal.objective import Objective
from tests.support.simulation import NOISES, Campaign, normal, simulate

COLUMNS = (
    "Noise",
    "Experiments",
    "No gain: reported as improved",
    "Gain: delivered",
    "Gain: confirmed",
    "Interval covers (no gain / gain)",
    "Interval width",
    "Extra runs (no gain / gain)",
)


async def print_row(label, noise, experiments, options, **limits):
    null = await simulate(noise, experiments, 0, options.campaigns, **limits)
    real = await simulate(noise, experiments, options.gain, options.campaigns, **limits)
    print(
        f"| {label} | {experiments} | {null.improved:.1%} | {real.delivered:.1%} "
        f"| {real.improved:.1%} | {null.covered:.1%} / {real.covered:.1%} | {real.width:.1f} "
        f"| {null.extra_runs:.0f} / {real.extra_runs:.0f} |",
        flush=True,
    )


async def print_real_timing(campaigns):
    """Every experiment is the same code, timed on this machine."""

    def timed(_experiment):
        return timeit.timeit(lambda: sum(n * n for n in range(20_000)), number=1)

    objective = Objective(metric="seconds", direction="minimize")
    verdicts = [await Campaign(timed, objective).run(10) for _ in range(campaigns)]
    improved = sum(verdict.improved is True for verdict in verdicts)
    print(f"\nReal timings of unchanged code: {improved} of {campaigns} reported as improved")


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--campaigns", type=int, default=200)
    parser.add_argument("--gain", type=float, default=3, help="in standard deviations")
    options = parser.parse_args()
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for noise in NOISES:
        for experiments in (10, 50):
            await print_row(noise.__name__, noise, experiments, options)
    await print_row("normal, slow evaluator", normal, 10, options, seconds=600)
    await print_row("normal, 20 evaluations", normal, 5, options, budget=20)
    await print_real_timing(options.campaigns)


if __name__ == "__main__":
    asyncio.run(main())
