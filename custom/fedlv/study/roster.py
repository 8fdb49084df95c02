"""The server's side of each exchange: who is asked, whose answer counts, and who has dropped out."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from fedlv.errors import UserError
from fedlv.protocol.message import Message, RefusedError, order_message, read_report
from fedlv.protocol.orders import Order
from fedlv.settings import Settings
from fedlv.weights import Weights

# All that a study needs of a network. It delivers each site's message, and yields every one of those sites
# once, in any order: with its answer, or with words for why there is none, such as "is not connected".
Ask = Callable[[Mapping[str, Message]], Iterable[tuple[str, Message | str]]]


class Roster:
    """A site that is refused, reports a fault or falls silent is dropped. Then a quorum must remain."""

    def __init__(self, ask: Ask, settings: Settings, log: Callable[[str], None]) -> None:
        self._ask, self._settings, self._log = ask, settings, log
        self._has_begun = False
        self.dropped: dict[str, str] = {}

    def ask(
        self,
        order_for: Callable[[str], Order],
        weights: Weights | None = None,
        *,
        sites: Sequence[str] | None = None,
        accept: Callable[[str, Any, Weights], None] = lambda site, report, arrays: None,
    ) -> dict[str, Any]:
        """Give an order to each of `sites` (default: all) that is left, and return the reports in name order.

        `accept` sees each report and its arrays as they come, and may raise `RefusedError`. The study ends as
        soon as too few sites remain, except at its first exchange, where every site's cause is worth hearing.
        """
        asked = self._settings.sites if sites is None else sites
        orders = {site: order_for(site) for site in asked if site not in self.dropped}
        messages = {
            site: order_message(order, self._settings, weights or {}) for site, order in orders.items()
        }
        reports = {}
        for site, answer in self._ask(messages):
            try:
                if isinstance(answer, str):
                    raise RefusedError(answer)
                report = read_report(answer, orders[site])
                accept(site, report, answer.arrays)
                reports[site] = report
            except RefusedError as refusal:
                self.dropped[site] = f"{site} {refusal}"
                self._log(f"{self.dropped[site]}.")
                if self._has_begun:
                    self._require_quorum()
        self._has_begun = True
        self._require_quorum()
        return dict(sorted(reports.items()))

    def _require_quorum(self) -> None:
        quorum, sites = self._settings.quorum, len(self._settings.sites)
        if sites - len(self.dropped) < (quorum or sites):
            rule = f"Fewer than the quorum of {quorum} remain." if quorum else "Every site is required."
            raise UserError(f"{'; '.join(sorted(self.dropped.values()))}. {rule}")
