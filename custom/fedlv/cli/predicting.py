"""`predict`."""

import shlex
from functools import partial
from pathlib import Path

from fedlv.errors import UserError

_say = partial(print, flush=True)


def predict_scans(model: Path, scans: list[Path], out: Path, device: str) -> None:
    """Measure the studies, printing a line for each. Fails at the end if any gave no numbers."""
    from fedlv.prediction import Predictor, predict

    predictor = Predictor(model, device=device)
    _say(f"Device: {predictor.device}")
    measurements = predict(predictor, scans, out, on_progress=_say)
    _say(f"Wrote {out / 'measurements.csv'} and {out / 'review.html'}")
    _say(f"To correct and accept the masks: fedlv review {shlex.quote(str(out))}")
    if failed := sum(measurement.failed for measurement in measurements):
        raise UserError(f"{failed} of {len(measurements)} scans could not be measured; their lines say why.")
