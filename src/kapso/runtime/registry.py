"""One registry class for every pluggable kind."""

from collections.abc import Callable, Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Generic, TypeVar

from kapso.errors import InputError

T = TypeVar("T")
Maker = TypeVar("Maker", bound=Callable[..., Any])


class Registry(Generic[T]):
    """Makers by name, from the `register` decorator and from the entry points of `group`.

    `built_in` maps names to "module:attribute", so that nothing is imported before it is used.
    """

    def __init__(self, kind: str, group: str, built_in: Mapping[str, str]) -> None:
        self._kind = kind
        self._group = group
        self._built_in = {name: EntryPoint(name, at, group) for name, at in built_in.items()}
        self._registered: dict[str, Callable[..., T]] = {}

    def register(self, name: str) -> Callable[[Maker], Maker]:
        def remember(maker: Maker) -> Maker:
            self._registered[name] = maker
            return maker

        return remember

    def names(self) -> list[str]:
        return sorted({*self._registered, *self._built_in, *self._installed()})

    def lookup(self, name: str) -> Callable[..., T]:
        if name in self._registered:
            return self._registered[name]
        entry = self._built_in.get(name) or self._installed().get(name)
        if entry is None:
            raise InputError(
                f"Unknown {self._kind} {name!r}. Choose from: {', '.join(self.names())}."
            )
        maker: Callable[..., T] = entry.load()
        return maker

    def create(self, name: str, /, *args: object, **kwargs: object) -> T:
        return self.lookup(name)(*args, **kwargs)

    def _installed(self) -> dict[str, EntryPoint]:
        return {entry.name: entry for entry in entry_points(group=self._group)}
