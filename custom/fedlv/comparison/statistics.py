"""Each method's scores on the same cases, and paired differences with intervals."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from fedlv.anatomy import Structure
from fedlv.measures.indices import indices_of
from fedlv.measures.intervals import Estimate, bootstrap_mean, by_subject
from fedlv.measures.scan_scores import Case, ScanScore
from fedlv.measures.scores import Scores, Values, distances, errors, measured_by_all, overlaps

RunScores = dict[str, list[ScanScore]]  # by site


@dataclass(frozen=True)
class Metric:
    """A column of the comparison. `values` reads it from one site's scores."""

    key: str
    title: str
    values: Callable[[Scores], Values]

    @property
    def is_dice(self) -> bool:
        """Dice alone is better when higher, and has a value for a miss."""
        return self.key.endswith("_dice")


def metrics_of(structure: Structure) -> list[Metric]:
    """Dice first, then HD95 and the error of each index."""
    name = structure.name
    return [
        Metric(f"{name}_dice", "Dice", partial(overlaps, name)),
        Metric(f"{name}_hd95_mm", "HD95, mm", partial(distances, name)),
        *(
            Metric(f"{index.key}_error", f"{index.kind} error, {index.unit}", partial(errors, index))
            for index in indices_of(structure)
        ),
    ]


def values_of(runs: Sequence[RunScores], metric: Metric) -> Values:
    """Each case's mean over the seeds. One that any seed missed is a miss."""
    seeds: dict[Case, list[float | None]] = {}
    for site, scores in (entry for run in runs for entry in run.items()):
        for case, value in metric.values(scores).items():
            seeds.setdefault((site, *case), []).append(value)
    return {
        case: None if None in each else fmean(value for value in each if value is not None)
        for case, each in seeds.items()
    }


def at_site(values: Values, site: str) -> Values:
    """Those of one site's cases."""
    return {case: value for case, value in values.items() if case[0] == site}


def on_the_same_cases(methods: Mapping[str, Values]) -> dict[str, dict[Case, float]]:
    """Each method's values, without what any method missed: missing a hard case must not pay."""
    return {method: measured_by_all(own, *methods.values()) for method, own in methods.items()}


def paired_difference(first: Values, second: Values) -> tuple[Estimate | None, int]:
    """`first` minus `second`, and the number of cases that both measured. Subjects are resampled whole."""
    one, other = measured_by_all(first), measured_by_all(second)
    differences = {case: one[case] - other[case] for case in one.keys() & other.keys()}
    return bootstrap_mean(by_subject(differences)), len(differences)
