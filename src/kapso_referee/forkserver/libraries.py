"""Imports libraries, and makes sure that a fork has them as a new process would."""

from __future__ import annotations

import gc
import os
import sys
from posix import _exit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_CHOSEN_SEEDS = 2**32  # A larger one came from the system.


class Unfit(Exception):
    """A fork would differ from a new process."""


class Libraries:
    def __init__(self, names: list[str]) -> None:
        held = _shared_with_forks()
        self._reseeds: list[Callable[[], Any]] = []
        self.drawing: list[str] = []
        """Those that drew from `random`, which code that seeds it beforehand would notice."""
        for name in names:
            if name.startswith("kapso_referee"):
                __import__(name)
        if others := [name for name in names if not name.startswith("kapso_referee")]:
            self._import_watching_random(others)
        self._reseeds += _numpy_reseeds() + _torch_reseeds()
        sys.stdout.flush()
        sys.stderr.flush()
        if extra := _shared_with_forks() - held:
            raise Unfit(f"a library holds {min(extra)} open")
        if _threads_after_a_fork() > 1:
            raise Unfit("a library runs threads")

    def reseed(self) -> None:
        """`random` sees to its own shared generator."""
        for reseed in self._reseeds:
            reseed()

    def _import_watching_random(self, names: list[str]) -> None:
        import random

        twin, seed = random.Random(), random.Random.seed
        twin.setstate(random.getstate())
        unseeded = {}

        def watched(generator: Any, a: Any = None, version: int = 2) -> None:
            unseeded[id(generator)] = generator.seed if a is None else None
            seed(generator, a, version)

        random.Random.seed = watched  # type: ignore[method-assign,assignment]
        for name in names:
            state = random.getstate()
            __import__(name)
            if random.getstate() != state:
                self.drawing.append(name)
        random.Random.seed = seed  # type: ignore[method-assign]
        self._reseeds += [each.__self__.seed for each in unseeded.values() if each]
        twin.random()  # The first draw renews all 624 words, and the next few hundred only read.
        if self.drawing and random.getstate()[1][:-1] != twin.getstate()[1][:-1]:
            raise Unfit("a library seeded `random`")


def _numpy_reseeds() -> list[Callable[[], Any]]:
    random = sys.modules.get("numpy.random")
    if random is None:
        return []
    if not hasattr(random, "BitGenerator"):
        raise Unfit("NumPy is older than 1.19")
    shared = random.mtrand._rand._bit_generator
    if _is_unseeded(shared) and repr(type(shared)(shared._seed_seq).state) != repr(shared.state):
        raise Unfit("a library used `numpy.random`")
    found = (each for each in gc.get_objects() if issubclass(type(each), random.BitGenerator))
    return [each.__init__ for each in found if _is_unseeded(each)]


def _is_unseeded(generator: Any) -> bool:
    entropy = getattr(generator._seed_seq, "entropy", None)
    return isinstance(entropy, int) and entropy >= _CHOSEN_SEEDS


def _torch_reseeds() -> list[Callable[[], Any]]:
    generator = getattr(sys.modules.get("torch"), "default_generator", None)
    return [generator.seed] if generator and generator.initial_seed() >= _CHOSEN_SEEDS else []


def _shared_with_forks() -> set[str]:
    """Open files, such as the GPU's once CUDA has started, and memory that is not copied."""
    links = [f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd")]
    with open("/proc/self/maps", "rb") as maps:
        shared = {os.fsdecode(line.split()[-1]) for line in maps if b" rw-s " in line}
    return shared | {os.readlink(link) for link in links if os.path.lexists(link)}


def _threads_after_a_fork() -> int:
    """OpenBLAS stops its own for a fork, and starts them on demand. Others would be missing."""
    pid = os.fork()
    if pid == 0:
        _exit(0)
    os.waitpid(pid, 0)
    return len(os.listdir("/proc/self/task"))
