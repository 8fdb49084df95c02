"""Settings for glibc's allocator, which would hand large arrays back and fault them in again."""

import ctypes
import os
import platform

ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(256 * 2**20)}
_PARAMETERS = {"MALLOC_MMAP_MAX_": -4, "MALLOC_TRIM_THRESHOLD_": -1}  # mallopt's numbers for them


def keep_freed_memory() -> None:
    """Apply `ALLOCATOR` to a process that has already started. The user's own variables win."""
    if platform.libc_ver()[0] == "glibc":
        for name in ALLOCATOR.keys() - os.environ.keys():
            ctypes.CDLL(None).mallopt(_PARAMETERS[name], int(ALLOCATOR[name]))
