"""How the significance test does on simulated noise. Run it as python -m benchmarks.noise"""

import argparse
import asyncio

from tests.support.simulation import NOISES, normal, simulate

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


if __name__ == "__main__":
    asyncio.run(main())
