"""What the server shows while it works: progress.json, a line in its log, and TensorBoard curves."""

from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from statistics import median

from tensorboard.summary import Writer

from fedlv.anatomy import CAVITY
from fedlv.files import write_json
from fedlv.study.progress import Progress
from fedlv.study.record import History, Round, StudyFolder


class Monitor:
    """`log` writes one line to the server's log."""

    def __init__(self, folder: StudyFolder, log: Callable[[str], None]) -> None:
        self._folder, self.log = folder, log
        self._progress = Progress()
        self._writers: dict[str, Writer] = {}

    def phase(self, phase: str, history: History, rounds: int) -> None:
        """Show that `phase` has begun, in a study of at most `rounds` rounds."""
        done = len(history.rounds)
        scores = (each.overall[CAVITY.name].dice for each in reversed(history.rounds) if each.validation)
        recent = [later.finished - earlier.finished for earlier, later in pairwise(history.rounds[-6:])]
        self._show(
            phase=phase,
            rounds=rounds,
            round=min(done + 1, rounds) if phase == "train" else done,
            dice=next(scores, None),
            seconds_left=median(recent) * (rounds - done) if recent and phase == "train" else None,
        )

    def failed(self, reason: str) -> None:
        """Show why the study stopped."""
        with suppress(OSError):  # a full disk; the log still has the reason
            self._show(phase="failed", reason=reason)

    def curves(self, finished: Round) -> None:
        """Sites' curves are written here, from their reports, so that no site needs a second channel."""
        for site, loss in finished.losses.items():
            if loss is not None:
                self._writer(site).add_scalar("training/loss", loss, finished.number)
        for site, scores in (finished.validation | {"all sites": finished.overall}).items():
            for structure, mean in scores.root.items():
                if mean.dice is not None:
                    self._writer(site).add_scalar(f"validation/{structure}_dice", mean.dice, finished.number)

    def close(self) -> None:
        """Flush the curves."""
        while self._writers:
            self._writers.popitem()[1].close()

    def _writer(self, name: str) -> Writer:
        if name not in self._writers:
            self._writers[name] = Writer(str(self._folder.curves / name))
        return self._writers[name]

    def _show(self, **changes: object) -> None:
        self._progress = self._progress.model_copy(update=changes)
        self.log(str(self._progress))
        write_json(self._folder.progress, self._progress.model_dump())
