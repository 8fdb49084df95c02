"""All that the server can ask of a site. Each order names its task, and the one report that answers it."""

from typing import Annotated, ClassVar

from pydantic import Field

from fedlv.protocol import reports
from fedlv.schema import Record
from fedlv.settings import Structures


class Order(Record):
    """An order travels with the study's settings and, from training on, with the global weights."""

    task: ClassVar[str]
    report: ClassVar[type[Record]]


class HistogramOrder(Order):
    """Step 1. `resuming` says that the site has matched in this study before, so its state must exist."""

    task, report = "histogram", reports.HistogramReport
    resuming: bool = False


class AmplitudeOrder(Order):
    """HarmoFL's counterpart of step 1."""

    task, report = "amplitude", reports.AmplitudeReport


class MatchOrder(Order):
    """Step 3. The server has no torch, so in a new study it asks for the `first_weights`."""

    task, report = "match", reports.MatchReport
    histogram: reports.Histogram | None
    amplitude: reports.Amplitude | None = None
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


class MaskingOrder(Order):
    """A part of step 4 that needs no arithmetic to speak of. It travels under NVFlare's task for training."""


class KeyOrder(MaskingOrder):
    """Advertise a key."""

    task, report = "train.key", reports.KeyReport


class SharesOrder(MaskingOrder):
    """Check everyone's `keys`, and deal the shares for a round among them."""

    task, report = "train.shares", reports.SharesReport
    keys: dict[str, reports.KeyReport]


class UnmaskOrder(MaskingOrder):
    """Release the shares that unmask the sum of `sites`, and deal those for a round among them."""

    task, report = "train.unmask", reports.UnmaskReport
    sites: list[str]


class ValidationOrder(OrderFromRound):
    """Score the global weights on the validation subjects."""

    task, report = "validate", reports.ValidationReport


class FineTuningOrder(OrderFromRound):
    """Step 5. The fields describe the global weights, for the site's package."""

    task, report = "fine_tune", reports.FineTuningReport
    learnt: Structures
    sites: tuple[Annotated[str, Field(max_length=255)], ...] = ()
    cohorts: tuple[Annotated[str, Field(pattern="^[0-9a-f]{16}$")], ...] = ()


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
        AmplitudeOrder,
        MatchOrder,
        TrainingOrder,
        KeyOrder,
        SharesOrder,
        UnmaskOrder,
        ValidationOrder,
        FineTuningOrder,
        EvaluationOrder,
        ReadinessOrder,
    )
}
