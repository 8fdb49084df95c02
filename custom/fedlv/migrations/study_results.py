"""A finished study's results.json, as formats 1 and 2 stored it."""

from collections.abc import Mapping
from typing import Any

from fedlv.anatomy import CAVITY, MYOCARDIUM
from fedlv.measures.means import Spread, rounded_bias
from fedlv.measures.model_means import ModelMeans


def labelled_structures(site: Mapping[str, Any]) -> list[str]:
    """The structures that a site labels. Format 1 knew only two, and did not list them."""
    return site.get("structures") or [CAVITY.name, *[MYOCARDIUM.name] * site["labels_myocardium"]]


def stored_means(stored: dict[str, Any]) -> ModelMeans:
    """One model's entry for a site in results.json, in today's form.

    fedlv 0.1.0 left out the counts that follow from the others. 0.2.0 did not state its rounding of the bias,
    which follows from the spread.
    """
    completed = dict(stored)
    for key, part in stored.items():
        if key != "oracle_crop" and "withheld" not in part:
            mean, total, count = (
                ("error_points", "subjects", "averaged")
                if key == "ef"
                else ("hd95_mm", "scans", "hd95_scans")
            )
            known = part[mean] is not None
            completed[key] = part | {
                count: part[total] - part["failures"] if known else 0,
                "withheld": part[total] > 0 and not known,
            }
        if part.get("signed") and "rounding" not in part["signed"]:
            completed[key] = part | {"signed": rounded_bias(part["signed"]["mean"], Spread(**part["spread"]))}
    return ModelMeans.model_validate(completed)
