def score(solution, data):
    """The Brier score on the rows kept back, times 100."""
    rows, labels = data["rows"], data["labels"]
    tests = [at for at in range(len(rows)) if at % 3]
    answers = list(solution.predict(rows[::3], labels[::3], [rows[at] for at in tests]))
    total = 0.0
    for at, answer in zip(tests, answers, strict=True):
        chances = [float(chance) for chance in answer]
        assert len(chances) == 3, "each row needs three probabilities"
        assert all(0 <= chance <= 1 for chance in chances), "a probability is out of range"
        assert abs(sum(chances) - 1) < 1e-6, "the probabilities must add up to 1"
        total += sum((chance - (kind == labels[at])) ** 2 for kind, chance in enumerate(chances))
    return 100 * total / len(tests)
