import math


def scale(column, labels):
    """Divide by the mean."""
    return len(column) / sum(column)


def scale(column, labels):
    """Divide by the range."""
    return 1 / (max(column) - min(column))


def scale(column, labels):
    """Divide by a power of the variance."""
    power = 0.4
    mean = sum(column) / len(column)
    return (sum((v - mean) ** 2 for v in column) / len(column)) ** -power / 4


def scale(column, labels):
    """Divide by the spread within classes."""
    gain = 0.1
    pairs = list(zip(column, labels, strict=True))
    means = {k: sum(v for v, own in pairs if own == k) / labels.count(k) for k in set(labels)}
    return gain / math.sqrt(sum((v - means[k]) ** 2 for v, k in pairs) / len(pairs))


def weight(distance, rank):
    """The nearest few count alike."""
    neighbours = 15
    return float(rank < neighbours)


def weight(distance, rank):
    """A Gaussian kernel."""
    width = 0.8
    return math.exp(-((distance / width) ** 2))


def weight(distance, rank):
    """An inverse power of the distance."""
    power = 3.0
    return (distance + 0.01) ** -power


def weight(distance, rank):
    """A decay with rank."""
    decay = 0.7
    return decay**rank


def calibrate(share):
    """Smooth towards even odds."""
    prior = 0.1
    return share + prior


def calibrate(share):
    """Sharpen."""
    power = 1.5
    return share**power


def calibrate(share):
    """A softmax."""
    heat = 0.5
    return math.exp(share / heat)


def predict(rows, labels, queries):
    factors = [scale(column, labels) for column in zip(*rows, strict=True)]
    known = [[v * f for v, f in zip(row, factors, strict=True)] for row in rows]
    for query in queries:
        point = [v * f for v, f in zip(query, factors, strict=True)]
        votes = dict.fromkeys(sorted(set(labels)), math.ulp(0))
        nearest = sorted(zip((math.dist(point, row) for row in known), labels, strict=True))
        for rank, (distance, label) in enumerate(nearest):
            votes[label] += weight(distance, rank)
        odds = [calibrate(vote / sum(votes.values())) for vote in votes.values()]
        yield [each / sum(odds) for each in odds]
