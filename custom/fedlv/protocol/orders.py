"""All that the server can ask of a site. Each order names its task, and the one report that answers it."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from fedlv.anatomy import Convention
from fedlv.histogram import BINS
from fedlv.protocol import reports
from fedlv.schema import Record
from fedlv.settings import Structures

_Share = Annotated[float, Field(ge=0, le=1)]
HISTOGRAM_ROUND = 0  # the number of the masked sum that gives the global histogram


class Order(Record):
    """An order travels with the study's settings and, from training on, with the global weights."""

    task: ClassVar[str]
    report: ClassVar[type[Record]]


class HistogramOrder(Order):
    """Step 1. `resuming` says that the site has matched in this study before, so its state must exist."""

    task, report = "histogram", reports.HistogramReport
    resuming: bool = False


class BandsOrder(Order):
    """Step 2 in a masked study. `dealt` has what each member dealt to this site."""

    task, report = "histogram.bands", reports.BandsReport
    dealt: dict[str, reports.SharesReport]


class MatchOrder(Order):
    """Step 3. The server has no torch, so in a new study it asks for the `first_weights`."""

    task, report = "match", reports.MatchReport
    histogram: Annotated[list[_Share], Field(min_length=BINS, max_length=BINS)] | None
    amplitude: (
        Annotated[list[Annotated[list[_Share], Field(max_length=129)]], Field(max_length=256)] | None
    ) = None
    first_weights: bool = False


class OrderFromRound(Order):
    """`previous` is the last round that the server saw this site complete, or 0."""

    previous: int = Field(0, ge=0)


class TrainingOrder(OrderFromRound):
    """Step 4. Rounds count from 1. In a masked study, `dealt` has what each member dealt to this site."""

    task, report = "train", reports.TrainingReport
    round: int = Field(ge=1)
    validate_first: bool = False
    dealt: dict[str, reports.SharesReport] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _goes_forward(self) -> Self:
        if self.previous >= self.round:
            raise ValueError("a round cannot follow a later one.")
        return self


class MaskingOrder(Order):
    """A part of a masked sum that needs little arithmetic. It travels under NVFlare's task for training."""


class KeyOrder(MaskingOrder):
    """Advertise keys for the sums from this `round` on."""

    task, report = "train.key", reports.KeyReport
    round: int = Field(ge=HISTOGRAM_ROUND)


class SharesOrder(MaskingOrder):
    """Check everyone's `keys`, and deal the shares for that round among them."""

    task, report = "train.shares", reports.SharesReport
    keys: dict[str, reports.KeyReport]


class ConfirmOrder(MaskingOrder):
    """After a dropout: sign the list of the `sites` that are left in the sum."""

    task, report = "train.confirm", reports.ConfirmReport
    sites: list[str]


class UnmaskOrder(MaskingOrder):
    """Release the shares that unmask the sum of `sites`, and deal those for the next round among them."""

    task, report = "train.unmask", reports.UnmaskReport
    sites: list[str]
    confirmations: dict[str, reports.Signature] = Field(default_factory=dict)


class ValidationOrder(OrderFromRound):
    """Score the global weights on the validation subjects."""

    task, report = "validate", reports.ValidationReport


class FineTuningOrder(OrderFromRound):
    """Step 5. The fields describe the global weights, for the site's package."""

    task, report = "fine_tune", reports.FineTuningReport
    learnt: Structures
    sites: tuple[Annotated[str, Field(max_length=255)], ...] = ()
    papillary_muscles: Convention = "cavity"
    phantom: bool = False


class EvaluationOrder(Order):
    """Score the global weights, and the site's own model, on the test subjects."""

    task, report = "test", reports.EvaluationReport
    learnt: Structures


class ReadinessOrder(Order):
    """Before a study: say whether this site could take part. It travels under the study's first task."""

    task, report = "histogram.ready", reports.ReadinessReport


ORDERS: dict[str, type[Order]] = {
    order.task: order
    for order in (
        HistogramOrder,
        BandsOrder,
        MatchOrder,
        TrainingOrder,
        KeyOrder,
        SharesOrder,
        ConfirmOrder,
        UnmaskOrder,
        ValidationOrder,
        FineTuningOrder,
        EvaluationOrder,
        ReadinessOrder,
    )
}
