"""Plans delivery routes by ruin and recreate, with simulated annealing to accept each change."""

import math
import random

START_TEMPERATURE = 100.0  # kapso: 1..1000 log
COOLING = 0.999  # kapso: 0.99..1
MAX_REMOVED = 5  # kapso: 1..40
SKIP_PROBABILITY = 0.05  # kapso: 0..0.3
LARGEST_FIRST = False  # kapso: False | True


def solve(places, demands, capacity, steps):
    """Routes as lists of customers, after `steps` changes. Place 0 is the depot."""
    rng = random.Random(0)
    distance = [[math.dist(here, there) for there in places] for here in places]
    customers = list(range(1, len(places)))
    nearest = [sorted(customers, key=row.__getitem__) for row in distance]

    def recreate(routes, waiting):
        rng.shuffle(waiting)
        if LARGEST_FIRST:
            waiting.sort(key=demands.__getitem__, reverse=True)
        for customer in waiting:
            room = capacity - demands[customer]
            roomy = [route for route in routes if sum(map(demands.__getitem__, route)) <= room]
            insert(customer, routes, roomy, distance, rng)
        return length(routes, distance), routes

    best = current = recreate([], customers[:])
    temperature = START_TEMPERATURE
    for _ in range(steps):
        removed = nearest[rng.choice(customers)][: rng.randint(1, MAX_REMOVED)]
        changed = recreate(without(current[1], set(removed)), removed)
        if changed[0] < current[0] + temperature * rng.expovariate(1):
            current = changed
            best = min(best, current)
        temperature *= COOLING
    return best[1]


def without(routes, removed):
    shortened = ([stop for stop in route if stop not in removed] for route in routes)
    return [route for route in shortened if route]


def insert(customer, routes, roomy, distance, rng):
    """Puts the customer where the detour is least, now and then overlooking a place."""
    away = distance[customer]
    least, chosen = math.inf, None
    for route in roomy:
        before = 0
        for place, after in enumerate([*route, 0]):
            detour = away[before] + away[after] - distance[before][after]
            if detour < least and rng.random() >= SKIP_PROBABILITY:
                least, chosen = detour, (route, place)
            before = after
    if chosen:
        chosen[0].insert(chosen[1], customer)
    else:
        routes.append([customer])


def length(routes, distance):
    legs = (zip([0, *route], [*route, 0], strict=True) for route in routes)
    return sum(distance[here][there] for leg in legs for here, there in leg)
