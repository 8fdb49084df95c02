"""The text files that people write for a site, as Excel, Notepad and others save them."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml

from fedlv.data.archives import open_file, size_of
from fedlv.errors import UserError

MAX_TEXT_BYTES = 16 * 2**20
MAX_YAML_BYTES = 64 * 2**10
_SEPARATORS = ",;\t|"
_MAX_ROWS_ABOVE_HEADER = 50


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """A UTF-8 file of at most `limit` bytes."""
    if size_of(path) > limit:
        raise UserError(f"{path}: larger than the limit of {limit:,} bytes. Is it the right file?")
    try:
        with io.TextIOWrapper(open_file(path), "utf-8-sig") as file:
            text = file.read()
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UserError(
            f"{path}: not UTF-8 text. Save it again with the encoding UTF-8 ('CSV UTF-8' in Excel)."
        )
    return text


def plain_key(key: object) -> str:
    """A key, column name or keyword without regard to case, letter width, spacing or a closing stop."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", str(key))).strip(" .:").lower()


def plain_name(name: str) -> str:
    """A subject's name as it looks: without invisible characters, and with one kind of space and hyphen."""
    if name.isascii():
        return " ".join(name.split())
    letters = ((letter, unicodedata.category(letter)) for letter in unicodedata.normalize("NFKC", name))
    return " ".join("".join("-" if kind == "Pd" else each for each, kind in letters if kind != "Cf").split())


def unique_keys(pairs: Iterable[tuple[Any, Any]], path: Path) -> dict[str, Any]:
    """A mapping by plain key. A key given twice with different values is ambiguous."""
    values: dict[str, Any] = {}
    for key, value in pairs:
        if values.setdefault(plain_key(key), value) != value:
            raise UserError(f"{path}: '{key}' is given twice, with different values. Keep one.")
    return values


def whole_number(value: object, what: str) -> int:
    """Read 3, 03, 3.0, 3,0 or 3.00E+00, which is what spreadsheets make of 3."""
    text = str(value).strip().replace(",", ".")
    if not (re.fullmatch(r"\d{1,9}(\.\d*)?([eE]\+?0?\d)?", text) and float(text).is_integer()):
        raise UserError(f"{what} must be a whole number, not '{value}'.")
    return int(float(text))


def read_json_object(path: Path) -> dict[str, Any]:
    """A JSON object, with plain keys throughout."""
    try:
        value = json.loads(read_text(path), object_pairs_hook=lambda pairs: unique_keys(pairs, path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise UserError(f"{path}: not valid JSON ({error}). Correct it there.") from None
    if not isinstance(value, dict):
        raise UserError(f"{path}: expected a JSON object in braces.")
    return value


class _TextLoader(yaml.BaseLoader):
    """Leaves every scalar as text, so 010 is never octal, and refuses a key given twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.MarkedYAMLError(problem="a key is given twice", problem_mark=node.start_mark)
        return {key: None if value in ("", "~", "null") else value for key, value in mapping.items()}


def read_yaml(path: Path) -> Any:
    """A YAML file, with every scalar left as text."""
    try:
        return yaml.load(read_text(path, MAX_YAML_BYTES).expandtabs(2), _TextLoader) or {}
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(
            f"{path}: not valid YAML ({' '.join(str(error).split())}). Correct it there."
        ) from None


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each row's place and its cells by plain column name, skipping a title and blank rows."""
    lines = io.StringIO(read_text(path)).readlines()
    try:
        start, separator, header = _find_header(path, lines, required)
        _check_columns(path, header, known := [*required, *optional])
        reader = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True)
        for row in reader:
            place = f"{path}, line {start + 1 + reader.line_num}"
            cells = [cell.strip() for cell in row]
            if not any(cells) or [plain_key(cell) for cell in cells] == header:
                continue
            if any(cells[len(header) :]):
                raise UserError(f"{place}: more cells than columns. Quote any cell that holds '{separator}'.")
            if any("\n" in cell for name, cell in zip(header, cells, strict=False) if name in known):
                raise UserError(f"{place}: a cell runs over several lines. Close its quotation mark.")
            yield place, dict.fromkeys([*required, *optional], "") | dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise UserError(f"{path}: not a CSV table ({error}). Save it again as CSV.") from None


def _find_header(path: Path, lines: list[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    nearest: list[str] = []
    for number, line in enumerate(lines[:_MAX_ROWS_ABOVE_HEADER]):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            header = [plain_key(cell) for cell in cells]
            if set(required) <= set(header):
                return number, separator, header
            nearest = max(nearest, header, key=lambda names: len(set(required) & set(names)))
    _check_columns(path, nearest, required)
    missing = ", ".join(name for name in required if name not in nearest)
    raise UserError(f"{path}: no header row with the columns {', '.join(required)}. Add: {missing}.")


def _check_columns(path: Path, header: list[str], known: Sequence[str]) -> None:
    absent = [name for name in known if name not in header]
    for name in header:
        if name in known and header.count(name) > 1:
            raise UserError(f"{path}: two columns are named '{name}'. Keep one.")
        if name not in known and (meant := get_close_matches(name, absent, n=1, cutoff=0.75)):
            raise UserError(f"{path}: unknown column '{name}'. Did you mean '{meant[0]}'?")
