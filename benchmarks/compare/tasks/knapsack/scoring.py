def score(solution, data):
    """The mean value packed, in percent of the optimum."""
    return sum(_share(solution, *instance) for instance in data) / len(data)


def _share(solution, items, limits, optimum):
    chosen = list(solution.select(list(items), limits))
    assert len(set(chosen)) == len(chosen), "an item is packed twice"
    assert set(chosen) <= set(range(len(items))), "an item does not exist"
    value, weight, volume = (sum(items[at][field] for at in chosen) for field in range(3))
    assert weight <= limits[0], "the load is too heavy"
    assert volume <= limits[1], "the load is too large"
    return 100 * value / optimum
