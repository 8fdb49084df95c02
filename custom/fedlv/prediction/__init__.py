"""Segmenting and measuring new scans, and a reader's decisions on them. docs/predict.md shows this API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedlv.prediction.batch import predict
    from fedlv.prediction.decisions import accept, remeasure
    from fedlv.prediction.measurement import Measurement
    from fedlv.prediction.predictor import Prediction, Predictor

__all__ = ["Measurement", "Prediction", "Predictor", "accept", "predict", "remeasure"]
_MODULES = {
    "Measurement": "measurement",
    "Prediction": "predictor",
    "Predictor": "predictor",
    "accept": "decisions",
    "predict": "batch",
    "remeasure": "decisions",
}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that correcting and accepting never wait for torch."""
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
