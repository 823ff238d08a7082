def probe(low, high):
    """Scan from the end."""
    return high - 1


def probe(low, high):
    """Cut the range at a fixed share."""
    share = 0.75
    return min(high - 1, low + int((high - low) * share))


def probe(low, high):
    """Jump back in strides."""
    stride = 3
    return high - stride if high - low > stride else high - 1


def split(items):
    """Partition around the first item."""
    low, high = [], []
    for item in items[1:]:
        (low if item < items[0] else high).append(item)
    return [*sort(low), items[0], *sort(high)]


def split(items):
    """Merge two sorted parts."""
    share = 0.2
    cut = min(len(items) - 1, max(1, int(len(items) * share)))
    left, right, merged = sort(items[:cut]), sort(items[cut:]), []
    while left and right:
        merged.append((right if right[0] < left[0] else left).pop(0))
    return merged + left + right


def split(items):
    """Partition around the median of a sample."""
    sample = 5
    known = insert_all(items[:sample])
    middle = len(known) // 2
    low, high = known[:middle], known[middle + 1 :]
    for item in items[sample:]:
        (low if item < known[middle] else high).append(item)
    return [*sort(low), known[middle], *sort(high)]


def insert_all(items):
    done = []
    for item in items:
        low, high = 0, len(done)
        while low < high:
            at = probe(low, high)
            low, high = (low, at) if item < done[at] else (at + 1, high)
        done.insert(low, item)
    return done


def sort(items):
    small = 20
    return insert_all(items) if len(items) <= small else split(items)
