def bulk(weight, volume):
    """Weight alone."""
    return weight


def bulk(weight, volume):
    """A blend of both."""
    blend = 3.0
    return weight + blend * volume


def bulk(weight, volume):
    """Whichever is tighter."""
    bias = 0.7
    return max(weight, bias * volume)


def bulk(weight, volume):
    """A norm of both."""
    power = 2.0
    return (weight**power + volume**power) ** (1 / power)


def appeal(value, size):
    """Mostly the value."""
    penalty = 20.0
    return value - penalty * size


def appeal(value, size):
    """Value for its size."""
    power = 0.5
    return value / size**power


def appeal(value, size):
    """Small things first."""
    offset = 30.0
    return (value + offset) / size


def scarcity(room, limit):
    """Sizes count against the whole limit."""
    return 1 / limit


def scarcity(room, limit):
    """Sizes count against the room left."""
    cushion = 1.0
    return 1 / (room + cushion)


def scarcity(room, limit):
    """The price rises as room runs out."""
    rise = 0.5
    return (1 + rise * (1 - room / limit)) / limit


def select(items, limits):
    chosen, (weight, volume) = [], limits
    left = dict(enumerate(items))
    while left := {at: (v, w, s) for at, (v, w, s) in left.items() if w <= weight and s <= volume}:
        a, b = scarcity(weight, limits[0]), scarcity(volume, limits[1])
        appeals = {at: appeal(v, bulk(a * w, b * s)) for at, (v, w, s) in left.items()}
        chosen.append(max(appeals, key=appeals.get))
        _, w, s = left.pop(chosen[-1])
        weight, volume = weight - w, volume - s
    return chosen
