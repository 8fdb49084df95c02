"""Things that jobs and model packages choose by name: structures, methods and networks."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from importlib.metadata import entry_points
from typing import Generic, TypeVar

from fedlv.errors import suggest

T = TypeVar("T")


class Registry(Mapping[str, T], Generic[T]):
    """fedlv's own entries, and those that installed packages offer as entry points in `fedlv.<kind>s`.

    A name is never an import path, so a job can choose only what the hospital itself installed.
    """

    def __init__(self, kind: str, built_in: Iterable[tuple[str, T]]) -> None:
        self._kind, self._built_in = kind, built_in

    @cached_property
    def _entries(self) -> dict[str, T]:
        entries = dict(self._built_in)
        for point in sorted(entry_points(group=f"fedlv.{self._kind}s"), key=lambda point: point.name):
            entries.setdefault(point.name, point.load())
        return entries

    def require(self, name: str) -> str:
        """A pydantic validator: `name`, if this installation knows it."""
        if name not in self:
            raise ValueError(f"this installation has no {self._kind} '{name}'. {suggest(name, self)}")
        return name

    def __getitem__(self, name: str) -> T:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
