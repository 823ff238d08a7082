def admit(newcomer, victim):
    """Let everything in."""
    return True


def admit(newcomer, victim):
    """Only what is more popular than the victim."""
    ratio = 1.0
    return newcomer > ratio * victim


def admit(newcomer, victim):
    """Only what has been popular enough."""
    least = 2.5
    return newcomer >= least
