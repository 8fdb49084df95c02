"""All that a site can tell the server. The fields are bounded numbers and fixed words, so no name fits."""

from typing import Annotated

from pydantic import Field

from fedlv.histogram import BINS
from fedlv.measures.means import Count, DiceScores
from fedlv.measures.scores import ModelScores
from fedlv.protocol.faults import Fault
from fedlv.schema import Record
from fedlv.settings import Structures

_Share = Annotated[float, Field(ge=0, le=1)]
_PositiveCount = Annotated[Count, Field(ge=1)]
Histogram = Annotated[list[_Share], Field(min_length=BINS, max_length=BINS)]
Amplitude = Annotated[list[Annotated[list[_Share], Field(max_length=129)]], Field(max_length=256)]


class HistogramReport(Record):
    """The mean histogram of the training crops, and what stands behind it."""

    histogram: Histogram
    training_subjects: Count
    training_scans: _PositiveCount
    structures: Structures  # those of the study that some training label holds
    phantom: bool


class AmplitudeReport(Record):
    """The mean Fourier amplitude of the training crops. Only HarmoFL asks for it."""

    amplitude: Amplitude


class MatchReport(Record):
    """The mean histogram after matching. A new study's first weights, drawn from its seed, travel with it."""

    histogram: Histogram


class TrainingReport(Record):
    """Travels with the change in the weights. `validation` scores the weights that the site was sent."""

    slices: _PositiveCount
    steps: Annotated[int, Field(ge=1, le=10**10)]
    loss: float = Field(ge=-1, le=1000)
    validation: DiceScores | None


class ValidationReport(Record):
    """The score of the weights that the site was sent."""

    validation: DiceScores


class FineTuningReport(Record):
    """Validation before and after personalising. `kept_fine_tuned` is None where those are withheld."""

    before: DiceScores
    after: DiceScores
    kept_fine_tuned: bool | None


class EvaluationReport(Record):
    """Test scores. A method that keeps layers at the site has no global model."""

    global_model: ModelScores | None
    personalized: ModelScores


class FaultReport(Record):
    """Takes the place of any other report."""

    code: Fault
