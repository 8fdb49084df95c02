"""What a reader can do to a study in the editor."""

from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from fedlv.anatomy import CAVITY, STRUCTURES, StructureName
from fedlv.errors import UserError
from fedlv.prediction.copies import earlier_folder
from fedlv.prediction.correction_files import CorrectionFiles
from fedlv.prediction.corrections import changed_files, take_in
from fedlv.prediction.history import UNKNOWN_FRAME, Drop, Entry, ventricles
from fedlv.prediction.results_store import ResultsStore
from fedlv.prediction.revision import Revision, decide, go_back
from fedlv.review.contours import filled, redrawn, region_of

_Index = Annotated[int, Field(ge=0, lt=2**31)]
_Coordinate = Annotated[float, Field(ge=-1e5, le=1e5)]
_Ring = Annotated[list[tuple[_Coordinate, _Coordinate]], Field(max_length=10_000)]


class Action(BaseModel):
    """One request. It is carried out only if `version`, which the reader was looking at, is the present one.

    `frame` and `slice` index the mask. `draw` replaces the contours in `rings`, and erases one that has
    none. `copy` takes the `structures` from the frame and slice `source`, and `model` from the model's mask.
    `drop`, `keep`, `ED`, `ES` and `find` are for the `ventricle`, and `restore` goes to version `number`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    kind: Literal[
        "draw", "copy", "model", "drop", "keep", "ED", "ES", "find",
        "undo", "redo", "restore", "accept", "withdraw", "set aside",
    ]  # fmt: skip
    version: int
    frame: _Index = 0
    slice: _Index = 0
    rings: dict[StructureName, Annotated[list[_Ring], Field(max_length=50)]] = {}
    structures: list[StructureName] = []
    source: tuple[_Index, _Index] = (0, 0)
    ventricle: StructureName = CAVITY.name
    every_frame: bool = False
    number: _Index = 0

    def apply(self, store: ResultsStore, entry: Entry, reader: str) -> Entry:
        """The study after it. Call it within the store's `writing`."""
        frames, slices = entry.result.geometry.shape[:2]
        if max(self.frame, self.source[0]) >= frames or max(self.slice, self.source[1]) >= slices:
            raise UserError("there is no such slice or frame.")
        if self.ventricle not in ventricles():
            raise UserError(f"the {STRUCTURES[self.ventricle].title} is no ventricle.")
        match self.kind:
            case "accept" | "withdraw":
                return decide(store, entry, reader, accepted=self.kind == "accept")
            case "undo" | "redo":
                number = getattr(entry.present, self.kind)
                return entry if number is None else go_back(store, entry, number, reader, self.kind)
            case "restore":
                return go_back(store, entry, self.number, reader)
            case "set aside":
                return _set_aside(store, entry, reader)
        revision = Revision(store, entry)
        return revision.save(reader, self._revise(revision))

    def _revise(self, revision: Revision) -> str:
        """Make the change, and put it in words."""
        entry, ventricle = revision.entry, self.ventricle.upper()
        place = f"slice {entry.result.slice_number(self.slice)}"
        place += "" if self.every_frame or len(revision.drawn) == 1 else f", frame {self.frame}"
        if self.kind in ("drop", "keep"):
            frames = range(len(revision.drawn)) if self.every_frame else [self.frame]
            revision.drop(
                (Drop(at, self.slice, self.ventricle) for at in frames), dropped=self.kind == "drop"
            )
            return f"{'dropped' if self.kind == 'drop' else 'kept'} the {ventricle} on {place}"
        if self.kind in ("ED", "ES"):
            revision.choose(self.ventricle, self.kind, self.frame)
            return f"chose frame {self.frame} as the {ventricle}'s {self.kind}"
        if self.kind == "find":
            revision.find_cycle(self.ventricle)
            return f"had the {ventricle}'s ED and ES found again"
        plane = revision.plane(self.frame, self.slice)
        if self.kind == "draw":
            regions = {name: filled(rings, plane.shape) for name, rings in self.rings.items()}
            verb = "drew the" if any(self.rings.values()) else "erased the"
        else:
            source = revision.plane(*self.source) if self.kind == "copy" else self._models(revision)
            regions = {name: region_of(source, STRUCTURES[name]) for name in self.structures}
            verb = "copied the" if self.kind == "copy" else "took the model's"
            if self.kind == "copy" and not any(region.any() for region in regions.values()):
                raise UserError("there is no such contour there to copy.")
        revision.paint(self.frame, self.slice, redrawn(plane, regions))
        return f"{verb} {', '.join(STRUCTURES[name].title for name in regions)} on {place}"

    def _models(self, revision: Revision) -> np.ndarray:
        if (digest := revision.entry.model.frames[self.frame]) == UNKNOWN_FRAME:
            raise UserError("the model's mask of this frame was saved over before this release.")
        return revision.store.mask(revision.entry, [digest])[0, self.slice]


def _set_aside(store: ResultsStore, entry: Entry, reader: str) -> Entry:
    """Move the correction that could not be read to earlier/, and take in any others."""
    if entry.unread and (names := changed_files(store, entry, CorrectionFiles.find(store, entry.stem))):
        earlier = earlier_folder(store.folder, entry.stem)
        for name in [each for each in names if entry.unread.startswith(each)] or names:
            (store.folder / name).rename(earlier / name)
    return take_in(store, entry, CorrectionFiles.find(store, entry.stem), reader)
