"""Scores solver.py by the mean length of its routes on seeded delivery problems."""

import math
import random
import sys
from itertools import pairwise

from kapso_referee import candidate

PROBLEMS = 4
CUSTOMERS = 60
CAPACITY = 100
STEPS = 600  # the effort that the solver is asked to spend


def problem(seed):
    rng = random.Random(seed)
    places = [[500, 500]] + [[rng.randrange(1000), rng.randrange(1000)] for _ in range(CUSTOMERS)]
    return places, [0] + [rng.randint(1, 20) for _ in range(CUSTOMERS)]


def check(routes, demands):
    if not isinstance(routes, list) or not all(isinstance(route, list) for route in routes):
        sys.exit("solve must return a list of routes, each a list of customers")
    stops = [stop for route in routes for stop in route]
    if any(type(stop) is not int for stop in stops) or sorted(stops) != [*range(1, CUSTOMERS + 1)]:
        sys.exit(f"the routes must visit each customer from 1 to {CUSTOMERS} exactly once")
    if any(sum(demands[stop] for stop in route) > CAPACITY for route in routes):
        sys.exit(f"a route carries more than the capacity of {CAPACITY}")


def main():
    solver = candidate("solver.py")
    total = 0.0
    for seed in range(PROBLEMS):
        places, demands = problem(seed)
        routes = solver.solve(places, demands, CAPACITY, STEPS)
        check(routes, demands)
        legs = (leg for route in routes for leg in pairwise([0, *route, 0]))
        total += sum(math.dist(places[here], places[there]) for here, there in legs)
    print(f"distance: {total / PROBLEMS:.3f}")


if __name__ == "__main__":
    main()
