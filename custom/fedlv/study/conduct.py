"""One attempt at a study: its folder is locked, it is resumed, and a failure is put on record."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from fedlv.errors import UserError
from fedlv.files import exclusive
from fedlv.settings import Settings
from fedlv.study.averaging import Aggregator
from fedlv.study.coordinator import Coordinator
from fedlv.study.monitor import Monitor
from fedlv.study.record import Study, StudyFolder
from fedlv.study.roster import Ask


def conduct(
    steps: Callable[[Coordinator], None],
    folder: StudyFolder,
    settings: Settings,
    ask: Ask,
    *,
    histograms: Aggregator,
    weights: Aggregator,
    log: Callable[[str], None],
    start: Path | None = None,
) -> None:
    """Take the study through `steps`, unless it is finished. A failure is a `UserError`."""
    folder.server.mkdir(parents=True, exist_ok=True)
    # NVFlare would run a job that was submitted twice side by side with itself.
    with exclusive(folder.server), closing(Monitor(folder, log)) as monitor:
        try:
            study = Study.resume(folder, settings)
            if kept := settings.differences(study.history.settings):
                log(f"The defaults have changed, and this study keeps its own: {'; '.join(kept)}.")
            coordinator = Coordinator(
                study, folder, ask, monitor, histograms=histograms, weights=weights, start=start
            )
            if folder.results.exists() and not study.extended:
                coordinator.confirm_unchanged()
            else:
                steps(coordinator)
            monitor.phase("finished", study.history, len(study.history.rounds))
        except (UserError, OSError) as error:
            reason = (
                f"The server cannot write: {error.strerror}." if isinstance(error, OSError) else str(error)
            )
            monitor.failed(reason)
            raise UserError(reason) from None
