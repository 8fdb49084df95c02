"""All that a site can tell the server. The fields are bounded numbers, fixed words and keys."""

from datetime import date
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainSerializer

from fedlv.histogram import BINS
from fedlv.measures.cohort import Cohort
from fedlv.measures.means import MAX_COUNT, Count, DiceScores
from fedlv.measures.scores import ModelScores
from fedlv.protocol.faults import Fault
from fedlv.protocol.secret_sharing import SECRET_BYTES, SHARE_BYTES
from fedlv.schema import Record
from fedlv.settings import Structures

_Share = Annotated[float, Field(ge=0, le=1)]
_PositiveCount = Annotated[Count, Field(ge=1)]
Histogram = Annotated[list[_Share], Field(min_length=BINS, max_length=BINS)]
Amplitude = Annotated[list[Annotated[list[_Share], Field(max_length=129)]], Field(max_length=256)]

NONCE_BYTES, _TAG_BYTES = 12, 16
_SEALED_BYTES = NONCE_BYTES + 2 * SHARE_BYTES + _TAG_BYTES
_Bytes = Annotated[
    bytes,
    BeforeValidator(lambda value: bytes.fromhex(value) if isinstance(value, str) else value),
    PlainSerializer(bytes.hex, when_used="json"),
]
_Key = Annotated[_Bytes, Field(min_length=SECRET_BYTES, max_length=SECRET_BYTES)]


class HistogramReport(Record):
    """The mean histogram of the training crops, and what stands behind it."""

    histogram: Histogram
    training_subjects: Count
    training_scans: _PositiveCount
    structures: Structures  # those of the study that some training label holds
    phantom: bool


class AmplitudeReport(Record):
    """The mean Fourier amplitude of the training crops. Only HarmoFL asks for it."""

    amplitude: Amplitude | None  # None if it is withheld


class MatchReport(Record):
    """The mean histogram after matching. A new study's first weights, drawn from its seed, travel with it."""

    histogram: Histogram


class TrainingReport(Record):
    """Travels with the change in the weights. `validation` scores the weights that the site was sent."""

    slices: _PositiveCount
    steps: Annotated[int, Field(ge=1, le=10**10)]
    loss: float | None = Field(ge=-1, le=1000)  # None if it is withheld
    validation: DiceScores | None


class KeyReport(Record):
    """A public key for sealed messages between sites, and the site's weight in a mean and floor on a sum.

    In a deployment the site signs them with its provisioned certificate.
    """

    key: _Key
    weight: float = Field(gt=0, le=MAX_COUNT)
    floor: _PositiveCount
    certificate: Annotated[_Bytes, Field(max_length=8192)] = b""
    signature: Annotated[_Bytes, Field(max_length=1024)] = b""


class SharesReport(Record):
    """One round's public mask key and, for each member in name order, sealed shares of its secrets."""

    mask_key: _Key
    sealed: list[Annotated[_Bytes, Field(min_length=_SEALED_BYTES, max_length=_SEALED_BYTES)]] = Field(
        min_length=1
    )


class UnmaskReport(Record):
    """One share for each member, or None if the site will not have this sum unmasked; and the next deal."""

    shares: list[Annotated[_Bytes, Field(min_length=SHARE_BYTES, max_length=SHARE_BYTES)]] | None
    dealt: SharesReport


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
    cohort: Cohort | None = None


class FaultReport(Record):
    """Takes the place of any other report."""

    code: Fault


class ReadinessReport(Record):
    """What the coordinator may know of an approved site before the study. Sound data have no fault."""

    release: str = Field(pattern=r"^\d[\w.+]{0,31}$")
    certificate_expires: date | None
    data_fault: Fault | None
