"""`predict` and `measure`."""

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
    if failed := sum(measurement.failed for measurement in measurements):
        raise UserError(f"{failed} of {len(measurements)} scans could not be measured; their lines say why.")


def measure_again(out: Path, review: Path | None) -> None:
    """Renew what was corrected, printing a line for each. Fails at the end if a study has a problem."""
    from fedlv.prediction import remeasure

    outcome = remeasure(out, review=review, on_progress=_say)
    _say(f"Studies measured again: {len(outcome.renewed)}. Accepted: {outcome.accepted}.")
    if outcome.accepted:
        _say(f"The accepted studies are the site {out / 'accepted'}")
    if outcome.problems:
        raise UserError(
            "\n".join(["These studies were left as they were, and are not in the site:", *outcome.problems])
        )
