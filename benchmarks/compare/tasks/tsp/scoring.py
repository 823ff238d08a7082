from math import dist


def score(solution, data):
    """The mean excess over the optimal tours, in percent."""
    return sum(_excess(solution, *instance) for instance in data) / len(data)


def _excess(solution, points, optimum):
    tour = list(solution.solve([tuple(point) for point in points]))
    assert sorted(tour) == list(range(len(points))), "the tour must visit each city once"
    length = sum(int(dist(points[tour[at - 1]], points[c]) + 0.5) for at, c in enumerate(tour))
    return 100 * (length / optimum - 1)
