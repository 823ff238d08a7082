import math


def first_city(points, centre):
    """The first in the list."""
    return 0


def first_city(points, centre):
    """The farthest from the centre."""
    return max(range(len(points)), key=lambda c: math.dist(points[c], centre))


def first_city(points, centre):
    """The farthest in one direction."""
    slope = 0.5
    return max(range(len(points)), key=lambda c: points[c][0] + slope * points[c][1])


def cost(step, from_centre, from_home, progress):
    """The nearest city."""
    return step


def cost(step, from_centre, from_home, progress):
    """Clear the outskirts first."""
    outward = 1.2
    return step - outward * from_centre


def cost(step, from_centre, from_home, progress):
    """Keep the cities near home for last."""
    away = 0.15
    return step - away * from_home * (1 - progress)


def cost(step, from_centre, from_home, progress):
    """Weigh both the outskirts and home."""
    outward = 0.1
    away = 0.8
    return step - outward * from_centre - away * from_home


def polish(tour, d):
    """Swap neighbours."""
    for i in range(len(tour) - 2):
        a, b, c, e = tour[i - 1], tour[i], tour[i + 1], tour[i + 2]
        if d[a][c] + d[b][e] < d[a][b] + d[c][e]:
            tour[i], tour[i + 1] = c, b
    return tour


def polish(tour, d):
    """One pass of 2-opt in a window."""
    window = 8
    tolerance = 1.0
    for i in range(len(tour)):
        for j in range(i + 1, min(i + window, len(tour) - 1)):
            a, b, c, e = tour[i - 1], tour[i], tour[j], tour[j + 1]
            if d[a][c] + d[b][e] < tolerance * (d[a][b] + d[c][e]):
                tour[i : j + 1] = reversed(tour[i : j + 1])
    return tour


def polish(tour, d):
    """Move each city to its best place."""
    for city in list(tour):
        tour.remove(city)
        gaps = zip(tour[-1:] + tour, tour, strict=False)
        extra = [d[a][city] + d[city][b] - d[a][b] for a, b in gaps]
        tour.insert(extra.index(min(extra)), city)
    return tour


def solve(points):
    d = [[math.dist(p, q) for q in points] for p in points]
    centre = [sum(axis) / len(points) for axis in zip(*points, strict=True)]
    out = [math.dist(point, centre) for point in points]
    tour = [first_city(points, centre)]
    left = [city for city in range(len(points)) if city not in tour]
    while left:
        here, home, progress = d[tour[-1]], d[tour[0]], len(tour) / len(points)
        tour.append(min(left, key=lambda c: cost(here[c], out[c], home[c], progress)))
        left.remove(tour[-1])
    return polish(tour, d)
