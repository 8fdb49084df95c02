"""Mean Dice by structure, withheld where too few subjects stand behind it."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Annotated

from pydantic import ConfigDict, Field, RootModel

from fedlv.anatomy import StructureName
from fedlv.schema import Record

# Far above any hospital's subjects, scans or slices, and too low for one site to drown the others unseen.
MAX_COUNT = 10**7
Count = Annotated[int, Field(ge=0, le=MAX_COUNT)]
Dice = Annotated[float, Field(ge=0, le=1)]


class MeanDice(Record):
    """A mean over `scans` scans. With scans but no `dice`, it is withheld."""

    dice: Dice | None = None
    scans: Count = 0


class DiceScores(RootModel[dict[StructureName, MeanDice]]):
    """The mean Dice of each structure, by its name."""

    model_config = ConfigDict(frozen=True)

    def __getitem__(self, structure: str) -> MeanDice:
        return self.root.get(structure, MeanDice())

    @property
    def mean(self) -> float | None:
        """What models are chosen by: the mean Dice of the structures that have one."""
        known = [part.dice for part in self.root.values() if part.dice is not None]
        return fmean(known) if known else None


def guarded_mean(values: Iterable[tuple[str, float | None]], min_subjects: int) -> float | None:
    """The mean of (subject, value) pairs, withheld if fewer than `min_subjects` have a value."""
    known = [(subject, value) for subject, value in values if value is not None]
    return fmean(value for _, value in known) if len(dict(known)) >= min_subjects else None


def mean_dice(values: Iterable[tuple[str, float | None]], min_subjects: int) -> MeanDice:
    """The guarded mean of (subject, Dice) pairs, and how many of them have a Dice."""
    known = [pair for pair in values if pair[1] is not None]
    return MeanDice(dice=guarded_mean(known, min_subjects), scans=len(known))


def weighted_mean(means: Iterable[tuple[float | None, int]]) -> float | None:
    """The mean over all items, from (mean, count) pairs. A withheld mean is left out."""
    known = [(mean, count) for mean, count in means if mean is not None and count]
    return sum(mean * count for mean, count in known) / sum(count for _, count in known) if known else None


def pool_mean(parts: Sequence[MeanDice]) -> MeanDice:
    """The mean over the scans of every part that is not withheld."""
    return MeanDice(
        dice=weighted_mean((part.dice, part.scans) for part in parts),
        scans=sum(part.scans for part in parts if part.dice is not None),
    )


def pool_dice(sites: Sequence[DiceScores]) -> DiceScores:
    """`pool_mean` for each structure."""
    names = dict.fromkeys(name for site in sites for name in site.root)
    return DiceScores({name: pool_mean([site[name] for site in sites]) for name in names})
