import math


def straighten(key):
    """Take keys as they are."""
    return key


def straighten(key):
    """Take a root of the keys."""
    power = 0.8
    return key**power


def straighten(key):
    """Take the logarithm of the keys."""
    shift = 0.01
    return math.log(key + shift)


def aim(share, tries):
    """Mostly bisect."""
    trust = 0.1
    return 0.5 + trust * (share - 0.5)


def aim(share, tries):
    """Interpolate, away from the ends."""
    margin = 0.2
    return min(max(share, margin), 1 - margin)


def aim(share, tries):
    """Interpolate at first, then bisect."""
    patience = 2
    return share if tries < patience else 0.5


def snap(position):
    """Round down."""
    return math.floor(position)


def snap(position):
    """Round with a bias."""
    bias = 0.9
    return math.floor(position + bias)


def find(key, read, count, smallest, largest):
    low, high, tries = -1, count, 0
    below, wanted, above = straighten(smallest), straighten(key), straighten(largest)
    while high - low > 2:
        position = low + (high - low) * aim((wanted - below) / (above - below), tries)
        at = min(high - 1, max(low + 1, snap(position)))
        seen, tries = read(at), tries + 1
        if seen == key:
            return at
        if seen < key:
            low, below = at, straighten(seen)
        else:
            high, above = at, straighten(seen)
    return low + 1
