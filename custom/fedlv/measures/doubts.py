"""Where a mask may be wrong, in words that a reader can act on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Doubt:
    """One place to look at. Its fields are plain, so `asdict` gives JSON and `Doubt(**fields)` the way back.

    `flag` is the one that it raises, and `structure` a name in `fedlv.anatomy`. `slice` and `frame` index the
    mask, from 0, whereas the `sentence` numbers slices from 1 at the base. `ml` is the volume at stake.
    """

    flag: str
    structure: str
    slice: int
    frame: int
    sentence: str
    ml: float

    def __str__(self) -> str:
        return f"{self.flag}: {self.sentence}"
