"""The only way out of a site: declared messages, each entered in the ledger before it goes."""

import hashlib
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from nvflare.apis.dxo import DXO, DataKind, MetaKey
from nvflare.apis.shareable import Shareable

from fedlv.checkpoint import Weights
from fedlv.protocol.reports import REPORT_OF_TASK, Fault, FaultReport, TrainingReport
from fedlv.schema import Record

ORDER_KEY, REPORT_KEY, FAULT_KEY = "fedlv_order", "fedlv_report", "fedlv_fault"
ALIVE_TOPIC = "fedlv.alive"


class Outbox:
    """`ledger` is None only while the site's configuration is unreadable, when just a fault can be sent."""

    def __init__(self, ledger: Path | None) -> None:
        self._ledger = ledger

    def send(self, task: str, report: Record, change: Weights | None = None) -> Shareable:
        if type(report) is not REPORT_OF_TASK.get(task) or self._ledger is None:
            raise TypeError(f"{type(report).__name__} is not a declared answer to this task")
        content = {REPORT_KEY: type(report).model_validate(report.model_dump()).model_dump(mode="json")}
        if not change:
            self._record(task, report)
            # Site privacy filters leave this kind alone; as weights, they would corrupt a histogram.
            return DXO(DataKind.APP_DEFINED, data=content).to_shareable()
        if not isinstance(report, TrainingReport) or any(
            values.dtype != np.float32 for values in change.values()
        ):
            raise TypeError("only a training report carries arrays, and only float32 weights")
        self._record("weights", report, change)
        meta = content | {MetaKey.NUM_STEPS_CURRENT_ROUND: report.steps}
        return DXO(DataKind.WEIGHT_DIFF, data=change, meta=meta).to_shareable()

    def send_fault(self, code: Fault) -> Shareable:
        report = FaultReport(code=code)
        with suppress(OSError):  # a full disk must still be reported
            self._record(f"fault:{report.code}", report)
        return DXO(DataKind.APP_DEFINED, data={FAULT_KEY: report.code.value}).to_shareable()

    @staticmethod
    def sign_of_life() -> Shareable:
        return Shareable()

    def _record(self, kind: str, report: Record, arrays: Weights | None = None) -> None:
        if self._ledger is None:
            return
        content = report.model_dump_json().encode() + b"".join(
            values.tobytes() for values in (arrays or {}).values()
        )
        time = datetime.now(UTC).isoformat(timespec="seconds")
        self._ledger.parent.mkdir(parents=True, exist_ok=True)
        with self._ledger.open("a") as ledger:
            header = "" if ledger.tell() else "time,kind,bytes,sha256\n"
            ledger.write(f"{header}{time},{kind},{len(content)},{hashlib.sha256(content).hexdigest()}\n")
