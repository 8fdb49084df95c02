"""Errors that a user can put right."""

import errno
import re
from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """A mistake in the input. The message gives the cause and the remedy, and may name local files."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or lists them all."""
    choices = sorted(known)
    nearest = get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."


def is_out_of_memory(error: BaseException) -> bool:
    """torch has an error type for this only on a GPU. On the CPU there are just its allocators' words."""
    if isinstance(error, RuntimeError):
        return bool(re.search(r"out of memory|not enough memory|can't allocate memory|bad_alloc", str(error)))
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
