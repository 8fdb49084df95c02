"""The base of every typed record that people write, with errors in their terms."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from fedlv.errors import UserError, suggest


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
