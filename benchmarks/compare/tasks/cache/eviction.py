def worth(heat, idle):
    """The least recently used goes."""
    return -idle


def worth(heat, idle):
    """The least popular goes."""
    return heat


def worth(heat, idle):
    """Popularity over a power of the idle time."""
    power = 1.5
    return heat / idle**power


def worth(heat, idle):
    """Popularity less a rent."""
    rent = 0.01
    return heat - rent * idle
