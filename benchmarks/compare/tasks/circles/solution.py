import math


def layout(count):
    """A centre and two rings."""
    inner = 0.2
    outer = 0.4
    rings = [(inner, k / 8) for k in range(8)] + [(outer, k / 17) for k in range(17)]
    turns = [(r * math.cos(math.tau * t), r * math.sin(math.tau * t)) for r, t in rings]
    return [(0.5, 0.5)] + [(0.5 + x, 0.5 + y) for x, y in turns]


def layout(count):
    """A square grid, with one more in a gap."""
    margin = 0.15
    gap = (1 - 2 * margin) / 4
    grid = [(margin + gap * (k % 5), margin + gap * (k // 5)) for k in range(count - 1)]
    return [*grid, (margin + gap / 2, margin + gap / 2)]


def layout(count):
    """Staggered rows."""
    side = 0.12
    top = 0.14
    sizes = enumerate((5, 6, 5, 5, 5))
    cells = [((k + row % 2 / 2) / (n - 0.5), row / 4) for row, n in sizes for k in range(n)]
    return [(side + x * (1 - 2 * side), top + y * (1 - 2 * top)) for x, y in cells]


def layout(count):
    """A sunflower spiral."""
    reach = 0.45
    angle = 2.4
    seeds = [(reach * math.sqrt((k + 0.5) / count), angle * k) for k in range(count)]
    return [(0.5 + r * math.cos(a), 0.5 + r * math.sin(a)) for r, a in seeds]


def layout(count):
    """A lattice that wraps around."""
    stride = 0.3
    return [((k + 0.5) / count, (k * stride + 0.1) % 1) for k in range(count)]


def push(distance):
    """Neighbours repel linearly."""
    reach = 0.15
    return max(0.0, reach - distance)


def push(distance):
    """A Gaussian repulsion."""
    width = 0.2
    strength = 0.1
    return strength * math.exp(-((distance / width) ** 2))


def push(distance):
    """A soft contact."""
    reach = 0.21
    stiffness = 10.0
    return stiffness * max(0.0, reach - distance) ** 2


def push(distance):
    """An inverse power."""
    charge = 0.001
    return charge / (distance * distance + charge)


def pace(progress):
    """A constant step."""
    step = 0.1
    return step


def pace(progress):
    """A step that falls to nothing."""
    step = 0.6
    return step * (1 - progress)


def pace(progress):
    """A step that decays."""
    step = 1.5
    decay = 1.0
    return step * math.exp(-decay * progress)


def radii(walls, distances):
    """Half the way to the nearest neighbour."""
    return [min(wall, sorted(row)[1] / 2) for wall, row in zip(walls, distances, strict=True)]


def radii(walls, distances):
    """Start smaller, then let each fill its room."""
    share = 0.5
    sizes = [min(w, share * sorted(row)[1]) for w, row in zip(walls, distances, strict=True)]
    for i, row in enumerate(distances):
        sizes[i] = max(0.0, min(walls[i], *(d - sizes[j] for j, d in enumerate(row) if j != i)))
    return sizes


def radii(walls, distances):
    """First come, first served, up to a cap."""
    cap = 0.14
    sizes = []
    for i, row in enumerate(distances):
        rooms = (d - sizes[j] if j < i else d for j, d in enumerate(row) if j != i)
        sizes.append(max(0.0, min(cap, walls[i], *rooms)))
    return sizes


def pack(count, steps):
    margin = 0.06
    points = [complex(x, y) for x, y in layout(count)]
    for step in range(steps):
        for i, here in enumerate(points):
            near = [here - other for other in points if 0 < abs(here - other) < 0.3]
            here += pace(step / steps) * sum(push(abs(away)) * away / abs(away) for away in near)
            points[i] = complex(*(min(max(v, margin), 1 - margin) for v in (here.real, here.imag)))
    walls = [min(p.real, p.imag, 1 - p.real, 1 - p.imag) for p in points]
    sizes = radii(walls, [[abs(p - q) for q in points] for p in points])
    return [(p.real, p.imag, size) for p, size in zip(points, sizes, strict=True)]
