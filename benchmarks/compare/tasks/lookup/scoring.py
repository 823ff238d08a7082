def score(solution, data):
    """Reads of a sorted table for each key found."""
    table, reads = data["table"], 0

    def read(at):
        nonlocal reads
        reads += 1
        return table[at]

    for at in data["wanted"]:
        found = solution.find(table[at], read, len(table), table[0], table[-1])
        assert found == at, "the position is wrong"
    return reads / len(data["wanted"])
