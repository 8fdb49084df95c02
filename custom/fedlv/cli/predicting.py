"""`predict`."""

from pathlib import Path

from fedlv.errors import UserError


def predict_scans(model: Path, scans: list[Path], out: Path, device: str) -> None:
    """Measure the scans, printing a line for each. Fails at the end if any gave no numbers."""
    from fedlv.prediction import Predictor, predict

    predictor = Predictor(model, device=device)
    print(f"Device: {predictor.device}", flush=True)
    measurements = predict(predictor, scans, out, on_scan=lambda each: print(each.summary(), flush=True))
    print(f"Wrote {out / 'measurements.csv'}")
    if failed := sum(measurement.failed for measurement in measurements):
        raise UserError(f"{failed} of {len(measurements)} scans could not be measured; their lines say why.")
