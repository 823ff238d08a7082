"""The tasks' data. It is seeded, and built so that the best score is known."""

import csv
import random
from importlib.util import find_spec
from pathlib import Path
from typing import Any

Point = tuple[int, int]
LATTICE_STEP = 100


def full_bins(streams: int = 3, bins: int = 60, capacity: int = 100) -> dict[str, Any]:
    """Full bins, cut up and shuffled: no packing can use fewer."""
    rng = random.Random(1)
    cut = [[size for _ in range(bins) for size in _cut(rng, capacity)] for _ in range(streams)]
    shuffled = [rng.sample(items, len(items)) for items in cut]
    return {"streams": shuffled, "capacity": capacity, "optimum": streams * bins}


def _cut(rng: random.Random, room: int) -> list[int]:
    sizes: list[int] = []
    while sum(sizes) != room:
        sizes = [max(1, round(rng.weibullvariate(45, 3))) for _ in range(rng.choice((2, 3)))]
    return sizes


def lattice_tours(count: int = 4, cities: int = 40) -> list[tuple[list[Point], int]]:
    """Closed walks on a lattice. No two cities are nearer than a step, so the walk is optimal."""
    rng = random.Random(2)
    walks = [rng.sample(_closed_walk(rng, cities), cities) for _ in range(count)]
    scaled = [[(x * LATTICE_STEP, y * LATTICE_STEP) for x, y in walk] for walk in walks]
    return [(points, cities * LATTICE_STEP) for points in scaled]


def _closed_walk(rng: random.Random, cities: int) -> list[Point]:
    walk = [(0, 0), (1, 0), (1, 1), (0, 1)]
    while len(walk) < cities:
        at = rng.randrange(len(walk))
        (x, y), (u, v) = walk[at - 1], walk[at]
        bulge = [(x + v - y, y + x - u), (u + v - y, v + x - u)]
        if not set(bulge) & set(walk):
            walk[at:at] = bulge
    return walk


def tsplib_tours(folder: Path, most_cities: int = 70) -> list[tuple[list[Any], int]]:
    """The small EUC_2D instances that the folder's optimal.txt lists as `name : length`."""
    tours = []
    for line in filter(str.strip, (folder / "optimal.txt").read_text().splitlines()):
        name, _, optimum = line.partition(":")
        head, _, body = (folder / f"{name.strip()}.tsp").read_text().partition("NODE_COORD_SECTION")
        rows = [row for row in map(str.split, body.splitlines()) if len(row) == 3]
        if "EUC_2D" in head and len(rows) <= most_cities:
            tours.append(([(float(x), float(y)) for _, x, y in rows], int(optimum)))
    return tours


def wine() -> dict[str, Any]:
    """scikit-learn's copy of the data, read without importing it."""
    package = find_spec("sklearn")
    if package is None or package.origin is None:
        raise SystemExit("The wine task needs scikit-learn. Run `uv sync`.")
    with (Path(package.origin).parent / "datasets/data/wine_data.csv").open() as file:
        rows = [list(map(float, row)) for row in list(csv.reader(file))[1:]]
    return {"rows": [row[:-1] for row in rows], "labels": [int(row[-1]) for row in rows]}


def shuffles(count: int = 4, length: int = 100) -> list[list[int]]:
    rng = random.Random(3)
    return [rng.sample(range(length), length) for _ in range(count)]


def cache_trace(length: int = 1200, size: int = 12) -> dict[str, Any]:
    """Skewed requests whose favourites move on, mixed with keys that never come back."""
    rng = random.Random(4)
    ranks = rng.choices(range(60), [1 / (rank + 1) for rank in range(60)], k=length)
    keys = [rank + at // 200 * 25 if rng.random() < 0.75 else -at for at, rank in enumerate(ranks)]
    return {"requests": keys, "size": size}


def clairvoyant_hits(requests: list[int], size: int) -> float:
    """Belady's rule, in percent: drop the key that is needed last."""
    later: dict[int, int] = {}
    next_use = [0] * len(requests)
    for at in reversed(range(len(requests))):
        next_use[at], later[requests[at]] = later.get(requests[at], len(requests)), at
    held: dict[int, int] = {}
    hits = 0
    for key, needed in zip(requests, next_use, strict=True):
        hits += key in held
        held[key] = needed
        if len(held) > size:
            del held[max(held, key=held.__getitem__)]
    return 100 * hits / len(requests)


def knapsacks(count: int = 12, items: int = 30) -> list[Any]:
    rng = random.Random(5)
    instances = []
    for _ in range(count):
        sizes = [(rng.randint(1, 20), rng.randint(1, 20)) for _ in range(items)]
        goods = [(weight + volume + rng.randint(1, 25), weight, volume) for weight, volume in sizes]
        limits = (rng.randint(50, 90), rng.randint(50, 90))
        instances.append((goods, limits, _best_load(goods, limits)))
    return instances


def _best_load(goods: list[tuple[int, int, int]], limits: tuple[int, int]) -> int:
    import numpy as np

    best = np.zeros((limits[0] + 1, limits[1] + 1), dtype=int)
    for value, weight, volume in goods:
        packed = best[:-weight, :-volume] + value
        best[weight:, volume:] = np.maximum(best[weight:, volume:], packed)
    return int(best[-1, -1])


def skewed_table(length: int = 2000, keys: int = 200) -> dict[str, Any]:
    rng = random.Random(6)
    table = sorted(rng.random() ** 3 for _ in range(length))
    return {"table": table, "wanted": rng.sample(range(length), keys)}
