"""The only way out of a site: declared messages, each entered in the ledger before it goes."""

import hashlib
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from fedlv.files import write_bytes
from fedlv.protocol.message import Message, report_message
from fedlv.protocol.orders import Order
from fedlv.protocol.reports import BandsReport, Fault, FaultReport, MatchReport, TrainingReport
from fedlv.protocol.secure_aggregation import WORDS
from fedlv.schema import Record
from fedlv.weights import Weights


class Outbox:
    """`ledger` is None only while the site does not know its study's folder, when just a fault can go."""

    def __init__(self, ledger: Path | None) -> None:
        self._ledger = ledger

    def send(self, order: Order, report: Record, arrays: Weights) -> Message:
        """The answer to `order`. Anything but the report that it declares is a `TypeError`."""
        if type(report) is not order.report or self._ledger is None:
            raise TypeError(f"{type(report).__name__} is not a declared answer to this task")
        if arrays and not isinstance(report, TrainingReport | MatchReport | BandsReport):
            raise TypeError("this report carries no arrays")
        forms = {name: values.dtype for name, values in arrays.items()}
        masked = forms == WORDS
        if not masked and (isinstance(report, BandsReport) or {*forms.values()} - {np.dtype(np.float32)}):
            raise TypeError("only float32 weights, or a masked update, are sent")
        checked = order.report.model_validate(report.model_dump())
        trained = bool(arrays) and isinstance(report, TrainingReport)
        self._record("weights" if trained else order.task, checked, arrays)
        return report_message(checked, arrays, is_update=trained and not masked)

    def send_fault(self, code: Fault) -> Message:
        """The answer when something went wrong."""
        report = FaultReport(code=code)
        with suppress(OSError):  # a full disk must still be reported
            self._record(f"fault:{report.code}", report, {})
        return report_message(report, {})

    def note(self, decision: str, about: Record) -> None:
        """Enter one of the hospital's own decisions in the ledger, and keep it under its hash."""
        if self._ledger:
            content = about.model_dump_json().encode()
            name = f"{hashlib.sha256(content).hexdigest()}.json"
            write_bytes(self._ledger.with_name("decisions") / name, content)
        self._record(decision, about, {})

    def _record(self, kind: str, report: Record, arrays: Weights) -> None:
        if self._ledger is None:
            return
        content = report.model_dump_json().encode() + b"".join(each.tobytes() for each in arrays.values())
        time = datetime.now(UTC).isoformat(timespec="seconds")
        self._ledger.parent.mkdir(parents=True, exist_ok=True)
        with self._ledger.open("a") as ledger:
            header = "" if ledger.tell() else "time,kind,bytes,sha256\n"
            ledger.write(f"{header}{time},{kind},{len(content)},{hashlib.sha256(content).hexdigest()}\n")
