import math


def fit(left):
    """Prefer the bin with the most room left."""
    weight = 0.2
    return weight * left


def fit(left):
    """Prefer the tightest bin."""
    weight = 1.0
    return -weight * left


def fit(left):
    """Reward nearly full bins."""
    width = 0.1
    return math.exp(-left / width)


def fit(left):
    """Leave room for a typical item."""
    typical = 0.25
    return -min(left, abs(left - typical))


def waste(left):
    """No penalty for small gaps."""
    return 0.0


def waste(left):
    """Penalise gaps that no item fills."""
    low = 0.02
    high = 0.35
    cost = 0.5
    return cost if low < left < high else 0.0


def waste(left):
    """A smooth penalty around an awkward gap."""
    awkward = 0.1
    width = 0.05
    cost = 0.4
    return cost * math.exp(-(((left - awkward) / width) ** 2))


def opening(size):
    """A fixed price for a new bin."""
    price = 0.5
    return price


def opening(size):
    """Large items may open a bin."""
    price = 0.8
    return price * (1 - size)


def opening(size):
    """Small items may open a bin."""
    price = 0.3
    return price * size


def choose(item, rooms, capacity):
    def value(room):
        left = (room - item) / capacity
        return fit(left) - waste(left) - (room == capacity) * opening(item / capacity)

    return max(rooms, key=value)
