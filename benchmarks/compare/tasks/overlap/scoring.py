from operator import mul


def score(solution, data):
    """The upper bound on Erdős's minimum overlap constant that a step function proves."""
    heights = [float(height) for height in solution.construct(data["pieces"], data["steps"])]
    count = len(heights)
    assert count == data["pieces"], "the number of pieces is wrong"
    assert all(0 <= height <= 1 for height in heights), "a height is not between 0 and 1"
    assert abs(sum(heights) - count / 2) < 1e-9, "the mean height must be 1/2"
    rest = [1 - height for height in heights]
    pairs = [
        (a[shift:], b) for a, b in ((heights, rest), (rest, heights)) for shift in range(count)
    ]
    return 2 * max(sum(map(mul, a, b)) for a, b in pairs) / count
