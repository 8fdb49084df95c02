"""Segmenting and measuring new scans with a model package. docs/predict.md shows this API."""

from fedlv.prediction.batch import predict
from fedlv.prediction.corrections import remeasure
from fedlv.prediction.measurement import Measurement
from fedlv.prediction.predictor import Prediction, Predictor

__all__ = ["Measurement", "Prediction", "Predictor", "predict", "remeasure"]
