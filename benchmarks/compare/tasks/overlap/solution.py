import math
from operator import mul


def shape(x):
    """A shallow tent."""
    slope = 0.2
    return 0.5 + slope * (0.5 - abs(x))


def shape(x):
    """A bell."""
    width = 0.4
    return math.exp(-((x / width) ** 2))


def shape(x):
    """A plateau."""
    edge = 0.5
    floor = 0.3
    return 1 - floor if abs(x) < edge else floor


def shape(x):
    """A wave with a ripple."""
    swell = 0.3
    ripple = 0.2
    pitch = 9.0
    return 0.5 + swell * math.cos(math.pi * x) + ripple * math.cos(pitch * x)


def blame(ratio):
    """Only the worst shift counts."""
    return float(ratio >= 1)


def blame(ratio):
    """Shifts count by a power of their overlap."""
    power = 8.0
    return ratio**power


def blame(ratio):
    """Shifts near the worst count alike."""
    band = 0.05
    return float(ratio >= 1 - band)


def pace(progress):
    """A constant step."""
    step = 0.02
    return step


def pace(progress):
    """A step that falls to nothing."""
    step = 0.4
    return step * (1 - progress)


def pace(progress):
    """A step that decays."""
    step = 2.0
    decay = 1.0
    return step * math.exp(-decay * progress)


def balance(heights):
    heights = [min(1, max(0, height)) for height in heights]
    mean = sum(heights) / len(heights)
    if mean > 1 / 2:
        return [height / (2 * mean) for height in heights]
    return [1 - (1 - height) / (2 * (1 - mean)) for height in heights]


def construct(pieces, steps):
    heights = balance([shape((2 * at + 1) / pieces - 1) for at in range(pieces)])
    for step in range(steps):
        rest = [1 - height for height in heights]
        overlaps = [sum(map(mul, heights[shift:], rest)) for shift in range(pieces)]
        weights = [blame(overlap / max(overlaps)) for overlap in overlaps]
        slopes = [
            sum(map(mul, weights, rest[at::-1])) - sum(map(mul, weights, heights[at:]))
            for at in range(pieces)
        ]
        size = pace(step / steps) / sum(weights)
        moves = [(a + b) / 2 for a, b in zip(slopes, reversed(slopes), strict=True)]
        heights = balance([h - size * move for h, move in zip(heights, moves, strict=True)])
    return heights
