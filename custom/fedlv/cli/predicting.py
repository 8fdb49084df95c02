"""`predict`."""

from pathlib import Path

from fedlv.errors import UserError


def predict_scans(model: Path, scans: list[Path], out: Path, device: str) -> None:
    from fedlv.prediction import predict

    measurements = predict(
        model, scans, out, device=device, on_scan=lambda each: print(each.summary(), flush=True)
    )
    print(f"Wrote {out / 'measurements.csv'}")
    if failed := sum(measurement.failed for measurement in measurements):
        raise UserError(f"{failed} of {len(measurements)} scans could not be measured; their rows say why.")
