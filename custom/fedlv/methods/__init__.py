"""The training methods, one class each. docs/development.md shows how to add one.

The server reads these too, so a method imports torch only inside the hooks that run at a site.
"""

from fedlv.errors import UserError
from fedlv.learning.architectures import NETWORKS
from fedlv.methods.baselines import Alone, Centralised, Cyclic, Incremental
from fedlv.methods.fedavg import FedAvg, LocalTraining
from fedlv.methods.local_rules import FedProx, HarmoFL, PerFedAvg
from fedlv.methods.own_contours import OwnContours
from fedlv.methods.personal_layers import APFL, FedBN, FedPer, LastLayer
from fedlv.schema import Registry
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
