"""The training methods, one a file. docs/development.md shows how to add one.

The server reads these too, so a method imports torch only inside the hooks that run at a site.
"""

from fedlv.errors import UserError
from fedlv.learning.architectures import NETWORKS
from fedlv.methods.alone import Alone
from fedlv.methods.apfl import APFL
from fedlv.methods.centralised import Centralised
from fedlv.methods.cyclic import Cyclic
from fedlv.methods.fedavg import FedAvg, LocalTraining
from fedlv.methods.fedbn import FedBN
from fedlv.methods.fedper import FedPer
from fedlv.methods.fedprox import FedProx
from fedlv.methods.harmofl import HarmoFL
from fedlv.methods.incremental import Incremental
from fedlv.methods.last_layer import LastLayer
from fedlv.methods.own_contours import OwnContours
from fedlv.methods.per_fedavg import PerFedAvg
from fedlv.registry import Registry
from fedlv.settings import Settings

__all__ = ["METHODS", "FedAvg", "LocalTraining", "method_for"]

METHODS: Registry[type[FedAvg]] = Registry(
    "method",
    [
        ("own-contours", OwnContours),
        ("fedavg", FedAvg),
        ("alone", Alone),
        ("centralised", Centralised),
        ("incremental", Incremental),
        ("cyclic", Cyclic),
        ("fedbn", FedBN),
        ("fedper", FedPer),
        ("last-layer", LastLayer),
        ("apfl", APFL),
        ("per-fedavg", PerFedAvg),
        ("harmofl", HarmoFL),
    ],
)


def method_for(settings: Settings) -> FedAvg:
    """The method that `settings` name. Raises `UserError` unless this installation can run them."""
    try:
        NETWORKS.require(settings.network)
        method = METHODS[METHODS.require(settings.method)]
        if settings.proximal_mu:
            method = type(method.__name__, (FedProx, method), {})
        return method(settings)
    except ValueError as error:
        raise UserError(f"Settings: {error}") from None
