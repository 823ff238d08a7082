from math import hypot, isfinite

SLACK = 1e-9


def score(solution, data):
    circles = [tuple(map(float, circle)) for circle in solution.pack(data["count"], data["steps"])]
    assert len(circles) == data["count"], "the number of circles is wrong"
    for at, (x, y, radius) in enumerate(circles):
        assert isfinite(x + y + radius), "a number is not finite"
        assert 0 <= radius <= min(x, y, 1 - x, 1 - y) + SLACK, "a circle leaves the square"
        for u, v, other in circles[:at]:
            assert radius + other <= hypot(x - u, y - v) + SLACK, "two circles overlap"
    return sum(radius for _, _, radius in circles)
