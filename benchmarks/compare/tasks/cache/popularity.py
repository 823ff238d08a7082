def bump(heat, gap):
    """Count every request."""
    return heat + 1


def bump(heat, gap):
    """Let old requests fade."""
    memory = 20.0
    return heat * memory / (memory + gap) + 1


def bump(heat, gap):
    """Count up to a cap."""
    cap = 4
    return min(cap, heat + 1)


def bump(heat, gap):
    """Forget after a long silence."""
    silence = 150
    return heat + 1 if gap < silence else 1
