"""All that a site can tell the server. The fields are bounded numbers, fixed words and keys."""

from datetime import date
from enum import StrEnum
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from fedlv.anatomy import SiteConvention
from fedlv.data.cohort_summary import CohortSummary
from fedlv.errors import UserError
from fedlv.histogram import BINS, QUANTILES
from fedlv.measures.means import MAX_COUNT, Count, DiceByStructure
from fedlv.measures.model_means import ModelMeans
from fedlv.protocol.secure_aggregation import SECRET_BYTES, SHARE_BYTES
from fedlv.schema import Record
from fedlv.settings import Settings, Structures

_PositiveCount = Annotated[Count, Field(ge=1)]
_Quantiles = Annotated[
    list[Annotated[int, Field(ge=0, lt=BINS)]],
    Field(min_length=QUANTILES, max_length=QUANTILES),
    AfterValidator(sorted),
]

NONCE_BYTES, _TAG_BYTES = 12, 16
_SEALED_BYTES = NONCE_BYTES + 2 * SHARE_BYTES + _TAG_BYTES
_Bytes = Annotated[
    bytes,
    BeforeValidator(lambda value: bytes.fromhex(value) if isinstance(value, str) else value),
    PlainSerializer(bytes.hex, when_used="json"),
]
_Key = Annotated[_Bytes, Field(min_length=SECRET_BYTES, max_length=SECRET_BYTES)]
Signature = Annotated[_Bytes, Field(max_length=1024)]


class Fault(StrEnum):
    """All that the server learns of a failure. docs/deployment.md gives each one's remedy."""

    OTHER_PROTOCOL = "other_protocol"
    BAD_CONFIGURATION = "bad_configuration"
    BAD_DATA = "bad_data"
    TOO_FEW_SUBJECTS = "too_few_subjects"
    TOO_FEW_STEPS = "too_few_steps"
    TOO_FEW_SITES = "too_few_sites"
    NOT_APPROVED = "not_approved"
    BEYOND_APPROVAL = "beyond_approval"
    BAD_KEY = "bad_key"
    DATA_CHANGED = "data_changed"
    SETTINGS_CHANGED = "settings_changed"
    MIS_SPLIT = "mis_split"
    STATE_LOST = "state_lost"
    SIMULATION_ONLY = "simulation_only"
    DIVERGED = "diverged"
    DISK_FULL = "disk_full"
    OUT_OF_MEMORY = "out_of_memory"
    ABORTED = "aborted"
    INTERNAL_ERROR = "internal_error"


class SiteError(UserError):
    """The message stays at the site; only `fault` goes to the server."""

    def __init__(self, fault: Fault, message: str) -> None:
        super().__init__(message)
        self.fault = fault


class HistogramReport(Record):
    """What stands behind the site's training. It has quantiles only in a plain study that needs them."""

    quantiles: _Quantiles | None
    training_subjects: Count
    training_scans: _PositiveCount
    structures: Structures  # those of the study that some training label holds
    phantom: bool
    papillary_muscles: SiteConvention = "cavity"
    test_may_be_seen: bool = False  # the site trained the model that the study starts from, and has no record

    def weight(self, settings: Settings) -> int:
        """How much the site counts in the global histogram."""
        return self.training_scans if settings.histogram_weighting == "scans" else 1


class BandsReport(Record):
    """Travels with the masked shares of the bands of grey."""


class MatchReport(Record):
    """Travels with a new study's first weights, which are drawn from its seed."""


class TrainingReport(Record):
    """Travels with the change in the weights. `validation` scores the weights that the site was sent."""

    slices: _PositiveCount
    steps: Annotated[int, Field(ge=1, le=10**10)]
    loss: float | None = Field(ge=-1, le=1000)  # None if it is withheld
    validation: DiceByStructure | None


class KeyReport(Record):
    """Public keys to seal and to confirm messages between sites, and the site's weight and floor in a sum.

    In a deployment the site signs them with its provisioned certificate.
    """

    key: _Key
    confirming_key: _Key
    weight: float = Field(gt=0, le=MAX_COUNT)
    floor: _PositiveCount
    certificate: Annotated[_Bytes, Field(max_length=8192)] = b""
    signature: Signature = b""


class SharesReport(Record):
    """One round's public mask key and, for each member in name order, sealed shares of its secrets."""

    mask_key: _Key
    sealed: list[Annotated[_Bytes, Field(min_length=_SEALED_BYTES, max_length=_SEALED_BYTES)]] = Field(
        min_length=1
    )


class ConfirmReport(Record):
    """The site's signature of the one list of sites that it will help to sum in this round."""

    signature: Signature


class UnmaskReport(Record):
    """One share for each member, or None if the site will not have this sum unmasked; and the next deal."""

    shares: list[Annotated[_Bytes, Field(min_length=SHARE_BYTES, max_length=SHARE_BYTES)]] | None
    dealt: SharesReport


class ValidationReport(Record):
    """The score of the weights that the site was sent."""

    validation: DiceByStructure


class FineTuningReport(Record):
    """Validation before and after personalising. `kept_fine_tuned` is None where those are withheld."""

    before: DiceByStructure
    after: DiceByStructure
    kept_fine_tuned: bool | None


class EvaluationReport(Record):
    """Test scores. A method that keeps layers at the site has no global model."""

    global_model: ModelMeans | None
    personalized: ModelMeans
    cohort: CohortSummary | None = None


class FaultReport(Record):
    """Takes the place of any other report."""

    code: Fault


class ReadinessReport(Record):
    """What the coordinator may know of an approved site before the study. Sound data have no fault."""

    release: str = Field(pattern=r"^\d[\w.+]{0,31}$")
    certificate_expires: date | None
    data_fault: Fault | None
