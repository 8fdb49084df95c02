"""The thresholds by which a model segments. Its package stores them, and docs/method.md explains each."""

from typing import Annotated

from pydantic import Field

from fedlv.schema import Record

_Share = Annotated[float, Field(ge=0, le=1)]


class Rules(Record):
    """`rules` in model.json. A confidence is an expected Dice: see `fedlv.segmentation.confidence`."""

    search_slices: int = Field(5, ge=1, le=64)
    search_white_percentile: float = Field(97, gt=0, le=100)
    min_confidence: _Share = 0.4

    heart_fill: float = Field(0.83, gt=0, le=1)
    ventricle_fill: float = Field(0.72, gt=0, le=1)
    max_zoom: float = Field(2.3, ge=1, le=4)
    smoothing: float = Field(0.033, ge=0, le=0.25)
    keep_sides: bool = True
    rv_smoothing: float = Field(0.08, ge=0, le=0.25)
    rv_threshold: _Share = 0.4

    rv_base_confidence: _Share = 0.85
    max_base_widening: float = Field(1.5, ge=1)
    valve_wall: _Share = 0.75

    sure_slice: _Share = 0.85
    sure_lv: _Share = 0.82
    sure_rv: _Share = 0.6
    noted_share: _Share = 0.05
    flagged_share: _Share = 0.2
