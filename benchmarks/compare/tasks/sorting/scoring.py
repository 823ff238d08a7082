def score(solution, data):
    """Comparisons for each item. The items reveal nothing but their order."""
    values, count = {}, 0

    class Item:
        def __lt__(self, other):
            nonlocal count
            count += 1
            return values[self] < values[other]

        def __le__(self, other):
            return not other < self

    for numbers in data:
        items = [Item() for _ in numbers]
        values.update(zip(items, numbers, strict=True))
        result = [values[item] for item in solution.sort(items)]
        assert result == sorted(numbers), "the items are not sorted"
    return count / len(values)
