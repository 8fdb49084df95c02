"""All that a site can tell the server. The fields are numbers and fixed words, so no name or path fits."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from fedlv.errors import UserError
from fedlv.histogram import BINS
from fedlv.measures.means import Count, DiceScores
from fedlv.measures.scores import ModelScores
from fedlv.schema import Record

Histogram = Annotated[list[Annotated[float, Field(ge=0, le=1)]], Field(min_length=BINS, max_length=BINS)]


class HistogramReport(Record):
    histogram: Histogram
    training_subjects: Count
    training_scans: int = Field(ge=1)
    labels_myocardium: bool
    phantom: bool


class MatchReport(Record):
    histogram: Histogram


class TrainingReport(Record):
    """Travels with the change in the weights. `validation` scores the weights that the site was sent."""

    slices: int = Field(ge=1)
    steps: int = Field(ge=1)
    loss: float
    validation: DiceScores | None


class ValidationReport(Record):
    validation: DiceScores


class FineTuningReport(Record):
    before: DiceScores
    after: DiceScores
    kept_fine_tuned: bool | None


class EvaluationReport(Record):
    global_model: ModelScores | None
    personalized: ModelScores


class Fault(StrEnum):
    BAD_CONFIGURATION = "bad_configuration"
    BAD_DATA = "bad_data"
    TOO_FEW_SUBJECTS = "too_few_subjects"
    DATA_CHANGED = "data_changed"
    SETTINGS_CHANGED = "settings_changed"
    STATE_LOST = "state_lost"
    SIMULATION_ONLY = "simulation_only"
    DIVERGED = "diverged"
    DISK_FULL = "disk_full"
    OUT_OF_MEMORY = "out_of_memory"
    ABORTED = "aborted"
    INTERNAL_ERROR = "internal_error"


class FaultReport(Record):
    code: Fault


class SiteError(UserError):
    """The message stays at the site; only `fault` goes to the server."""

    def __init__(self, fault: Fault, message: str) -> None:
        super().__init__(message)
        self.fault = fault


REPORT_OF_TASK: dict[str, type[Record]] = {
    "histogram": HistogramReport,
    "match": MatchReport,
    "train": TrainingReport,
    "validate": ValidationReport,
    "fine_tune": FineTuningReport,
    "test": EvaluationReport,
}
