"""A site's privacy filters, applied before masking. NVFlare applies them afterwards, when they cannot act."""

from nvflare.apis.dxo import DXO, DataKind, MetaKey, from_shareable
from nvflare.apis.fl_constant import FilterKey, FLContextKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.utils.task_utils import apply_filters
from nvflare.private.privacy_manager import Scope

from fedlv.checkpoint import Weights
from fedlv.protocol.orders import TrainingOrder


def filtered(change: Weights, steps: int, fl_ctx: FLContext) -> Weights:
    """`change` after the site's and the job's filters, exactly as if it were sent unmasked."""
    update = DXO(DataKind.WEIGHT_DIFF, data=change, meta={MetaKey.NUM_STEPS_CURRENT_ROUND: steps})
    of_job = fl_ctx.get_prop(FLContextKey.RUNNER).task_result_filters
    result = apply_filters(
        Scope.TASK_RESULT_FILTERS_NAME,
        update.to_shareable(),
        fl_ctx,
        of_job,
        TrainingOrder.task,
        FilterKey.OUT,
    )
    return from_shareable(result).data
