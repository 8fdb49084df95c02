"""Writing a folder of results again, with no loss of what was there or what someone made of it."""

import filecmp
import shutil
from collections.abc import Callable
from itertools import count
from pathlib import Path


def write_keeping_earlier(folder: Path, write: Callable[[Path], None]) -> Path | None:
    """Put in `folder` the files that `write` makes in the folder that it is given.

    If that would change any file, those that it replaces first move to a new subfolder, which is returned.
    """
    staged = folder / ".unfinished"
    shutil.rmtree(staged, ignore_errors=True)
    write(staged)
    names = sorted(path.name for path in staged.iterdir())
    replaced = [folder / name for name in names if (folder / name).exists()]
    earlier = None
    if not all(filecmp.cmp(path, staged / path.name, shallow=False) for path in replaced):
        earlier = next(path for number in count(1) if not (path := folder / f"earlier-{number}").exists())
        earlier.mkdir()
        for path in replaced:
            path.rename(earlier / path.name)
    for name in names:
        (staged / name).replace(folder / name)
    staged.rmdir()
    return earlier
