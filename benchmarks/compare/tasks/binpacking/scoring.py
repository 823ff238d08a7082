def score(solution, data):
    """Bins opened beyond the optimum, in percent. The fullest possible last bin breaks ties."""
    used = sum(_bins(solution, items, data["capacity"]) for items in data["streams"])
    return 100 * (used / data["optimum"] - 1)


def _bins(solution, items, capacity):
    rooms = []
    for item in items:
        options = sorted({room for room in rooms if room >= item} | {capacity})
        chosen = solution.choose(item, list(options), capacity)
        assert chosen in options, "the chosen room was not on offer"
        if chosen == capacity:
            rooms.append(capacity)
        rooms[rooms.index(chosen)] -= item
    return len(rooms) - max(rooms) / capacity
