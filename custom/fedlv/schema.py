"""What people write in jobs and files: typed records with errors in their terms, and choices by name."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from importlib.metadata import entry_points
from typing import Any, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from fedlv.errors import UserError, suggest

T = TypeVar("T")


class Record(BaseModel):
    """Immutable, and strict about keys, though not about their letter case."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        values = {}
        for key, value in given.items():
            name = str(key).strip().lower().replace("-", "_")
            if name not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggest(name, cls.model_fields)}")
            if name in values:
                raise ValueError(f"'{name}' is given twice. Keep one.")
            values[name] = value
        return values

    @classmethod
    def parse(cls, values: Any, *, source: object) -> Self:
        """Validate `values`, blaming `source` for whatever is wrong."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UserError(f"{source}: " + " ".join(map(_explain, error.errors()))) from None


def _explain(error: Any) -> str:
    where = ".".join(map(str, error["loc"]))
    if error["type"] == "value_error":
        cause = str(error["ctx"]["error"])
    elif error["type"] == "model_type":
        cause = "expected 'key: value' entries, with a space after each colon."
    elif error["type"] == "missing":
        cause = "this key is required."
    else:
        cause = f"{error['msg']}, not {str(error['input'])[:60]!r}."
    return f"{where}: {cause}" if where else cause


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
