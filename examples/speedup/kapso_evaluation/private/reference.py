"""The right answers. Agents and solutions cannot read this folder."""

from math import isqrt


def expected(limit):
    return sum(all(n % d for d in range(2, isqrt(n) + 1)) for n in range(2, limit))
