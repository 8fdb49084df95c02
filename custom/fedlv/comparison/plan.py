"""Which runs a comparison makes. All share the splits, the network and the number of passes."""

from dataclasses import dataclass
from typing import Any

from fedlv.errors import UserError, suggest
from fedlv.launch.bundle import job_overrides, job_settings
from fedlv.settings import Settings

OURS, BOTH, POOLED = "personalized", "fedavg-both", "centralised"
METHODS = {
    "alone": "Each site alone",
    POOLED: "Centralised (simulation only)",
    "incremental": "Incremental",
    "fedavg": "FedAvg",
    "fedavg-matching": "FedAvg + matching",
    "fedavg-fine-tuning": "FedAvg + fine-tuning",
    BOTH: "FedAvg + both (the paper's method)",
    OURS: "Ours (the base job)",
    "cyclic": "Cyclic weight transfer",
    "fedprox": "FedProx",
    "fedbn": "FedBN",
    "fedper": "FedPer",
    "last-layer": "Last layer at the site",
    "apfl": "APFL",
    "per-fedavg": "Per-FedAvg",
    "harmofl": "HarmoFL",
}
DEFAULT_PASSES = 20
_PASSES_FOR_EACH_FINE_TUNING_EPOCH = 8
# These would make one method into another, or give it fewer passes than the rest.
_NOT_SHARED = ("method", "patience", "quorum", "study")


@dataclass(frozen=True)
class PlannedRun:
    """One method with one seed."""

    method: str
    settings: Settings

    @property
    def name(self) -> str:
        """The name of its folder."""
        return f"{self.method}-seed{self.settings.seed}"


def seeds_by_method(methods: str, seeds: int) -> dict[str, int]:
    """Read 'all,fedavg:3': every method with `seeds` seeds, except FedAvg with three."""
    counts: dict[str, int] = {}
    for entry in methods.lower().replace(" ", "").strip(",").split(","):
        name, _, count = entry.partition(":")
        if name not in (*METHODS, "all"):
            raise UserError(f"There is no method '{name}'. {suggest(name, [*METHODS, 'all'])}")
        if count and not (count.isdecimal() and 1 <= int(count) <= 100):
            raise UserError(f"In '{entry}', the number of seeds must be from 1 to 100.")
        counts |= dict.fromkeys(METHODS if name == "all" else [name], int(count or seeds))
    return {name: counts[name] for name in METHODS if name in counts}


def note_on_ours(base: str, settings: Settings) -> str:
    """What stands behind the row of OURS, which has the `settings` of the job `base`."""
    return (
        f"Ours is the job '{base}', whose method is '{settings.method}'. Beside 'FedAvg + both', which has "
        "the same matching and fine-tuning, it shows what that method adds."
    )


def plan_runs(seeds: dict[str, int], base: str, overrides: dict[str, Any]) -> list[PlannedRun]:
    """`rounds` is the budget of passes: a method that fine-tunes spends some of them on that."""
    if refused := [key for key in overrides if key in _NOT_SHARED]:
        raise UserError(f"A comparison cannot set {refused[0]}. Choose the methods with --methods.")
    if base in METHODS and base != OURS:
        raise UserError(f"'{base}' is a baseline. The base job is personalized, accurate or paper.")
    shared = job_settings(base, {"rounds": DEFAULT_PASSES} | overrides)
    passes, tuning = shared.rounds, shared.fine_tune_epochs
    if "fine_tune_epochs" not in overrides:
        tuning = min(tuning, max(1, passes // _PASSES_FOR_EACH_FINE_TUNING_EPOCH))
    if tuning >= passes:
        raise UserError(
            f"rounds is {passes}, which leaves none before {tuning} epochs of fine-tuning. Raise it."
        )
    runs = []
    for offset in range(max(seeds.values())):
        for method in (method for method, count in seeds.items() if offset < count):
            own = job_overrides(method)
            epochs = own.get("fine_tune_epochs", tuning)
            budget = {"rounds": passes - epochs, "fine_tune_epochs": epochs, "seed": shared.seed + offset}
            runs.append(PlannedRun(method, shared.changed(**own | budget, study=method)))
    return runs
