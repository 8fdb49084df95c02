"""Orders and reports as they travel: plain values and arrays, under a protocol version."""

from dataclasses import dataclass, field
from typing import Any

from fedlv.protocol.orders import ORDERS, Order
from fedlv.protocol.reports import Fault, FaultReport, SiteError
from fedlv.schema import Record
from fedlv.settings import Settings
from fedlv.weights import Weights

# Raise this with any change to an order, a report or the settings. Version 1 did not state itself.
PROTOCOL_VERSION = 3


class RefusedError(ValueError):
    """Why the server does not take a site's answer, as words that follow the site's name."""


@dataclass(frozen=True)
class Message:
    """`fields` holds only what JSON can. `is_update` marks `arrays` as an unmasked change in the weights."""

    fields: dict[str, Any]
    arrays: Weights = field(default_factory=dict)
    is_update: bool = False


def order_message(order: Order, settings: Settings, weights: Weights) -> Message:
    """What the server sends."""
    fields = {"settings": settings.model_dump(mode="json"), "order": order.model_dump(mode="json")}
    return Message({"protocol": PROTOCOL_VERSION, "task": order.task, **fields}, weights)


def read_order(message: Message) -> tuple[Order, Settings]:
    """What a site makes of it."""
    fields = message.fields
    if (version := fields.get("protocol", 1)) != PROTOCOL_VERSION:
        raise SiteError(
            Fault.OTHER_PROTOCOL,
            f"The server speaks protocol version {version!r}, and this site version {PROTOCOL_VERSION}. "
            "Install the same release of fedlv at both.",
        )
    order = ORDERS[fields["task"]].parse(fields["order"], source="The server's order")
    return order, Settings.parse(fields["settings"], source="The job")


def report_message(report: Record, arrays: Weights, *, is_update: bool = False) -> Message:
    """What a site's outbox sends."""
    key = "fault" if isinstance(report, FaultReport) else "report"
    return Message({"protocol": PROTOCOL_VERSION, key: report.model_dump(mode="json")}, arrays, is_update)


def read_report(message: Message, order: Order) -> Any:
    """The report of type `order.report`, or `RefusedError`, which repeats none of the site's own text."""
    fields = message.fields
    try:
        if (version := int(fields.get("protocol", 1))) != PROTOCOL_VERSION:
            problem = (
                f"speaks protocol version {version}, and the server version {PROTOCOL_VERSION}: "
                "install the same release of fedlv at both"
            )
        elif "fault" in fields:
            problem = f"reported {FaultReport.model_validate(fields['fault']).code}"
        else:
            return order.report.model_validate(fields["report"])
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        problem = f"sent a malformed answer to '{order.task}'"
    raise RefusedError(problem)
