"""A registry finds a plug-in, such as an agent or a search strategy, by its name."""

from collections.abc import Callable, Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Generic, TypeVar

from kapso.errors import InputError

T = TypeVar("T")
Factory = TypeVar("Factory", bound=Callable[..., Any])


class Registry(Generic[T]):
    """The factories of one kind of plug-in, from `register` and from the entry points of `group`.

    `built_in` maps names to "module:attribute", so that nothing is imported before it is used.
    """

    def __init__(self, kind: str, group: str, built_in: Mapping[str, str]) -> None:
        self._kind = kind
        self._group = group
        self._built_in = {name: EntryPoint(name, at, group) for name, at in built_in.items()}
        self._registered: dict[str, Callable[..., T]] = {}

    def register(self, name: str) -> Callable[[Factory], Factory]:
        """Return a decorator that registers a class or function under `name`."""

        def remember(factory: Factory) -> Factory:
            self._registered[name] = factory
            return factory

        return remember

    def names(self) -> list[str]:
        """Return the names of all registered, built-in and installed plug-ins, sorted."""
        return sorted({*self._registered, *self._built_in, *self._installed()})

    def lookup(self, name: str) -> Callable[..., T]:
        """Return the factory called `name`, or raise `InputError` with the known names."""
        if name in self._registered:
            return self._registered[name]
        entry = self._built_in.get(name) or self._installed().get(name)
        if entry is None:
            raise InputError(
                f"Unknown {self._kind} {name!r}. Choose from: {', '.join(self.names())}."
            )
        factory: Callable[..., T] = entry.load()
        return factory

    def create(self, name: str, /, *args: object, **kwargs: object) -> T:
        """Call the factory called `name` with the given arguments, and return what it makes."""
        return self.lookup(name)(*args, **kwargs)

    def _installed(self) -> dict[str, EntryPoint]:
        return {entry.name: entry for entry in entry_points(group=self._group)}
