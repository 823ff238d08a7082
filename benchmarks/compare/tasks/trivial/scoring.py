def score(solution, data):
    return float(solution.value())
