"""Personalising a finished model at one hospital. Nothing is sent anywhere."""

from pathlib import Path
from typing import Any

from fedlv.data.checks import require_sound
from fedlv.data.labels.corrected import reference_note
from fedlv.data.site import Site, open_site
from fedlv.data.splits import SUBSETS
from fedlv.errors import UserError
from fedlv.files import claim_folder, exclusive, read_json, write_json
from fedlv.hospital.enrolment import enrol, with_store
from fedlv.hospital.inheritance import record_inheritance
from fedlv.hospital.personalising import FOLDS, cross_validated, on_a_split
from fedlv.hospital.state import FORMAT_VERSION, SiteState
from fedlv.hospital.tracing import find_exposure
from fedlv.learning.package import Model
from fedlv.measures.exposure import UNSEEN, Exposure
from fedlv.methods import method_for
from fedlv.settings import Settings

_ADJUSTABLE = ("fine_tune_epochs", "fine_tune_rate", "seed", "split_seed")
_MIN_SUBJECTS = 3


def personalize(
    package: Path, folder: Path, out: Path, overrides: dict[str, Any], *, left_out: bool = False
) -> dict[str, Any]:
    """Write the site's model to `out`/model, and return its scores before and after.

    `left_out` is for a caller that itself trained the model without this site, and compares on its split.
    """
    model = Model.load(package)
    provenance = model.description.provenance
    trained_with = Settings.from_stored(provenance.get("settings"), source=package / "model.json")
    settings = trained_with.changed(**overrides)
    if not method_for(settings).has_global_model:
        settings = settings.changed(method="fedavg")  # the package has every layer, the site's own too
    if fixed := [key for key in overrides if key not in _ADJUSTABLE]:
        raise UserError(f"{fixed[0]} is fixed by the model. You can set: {', '.join(_ADJUSTABLE)}.")
    site = open_site(folder)
    if package.resolve().is_relative_to(out.resolve()):
        raise UserError(
            f"{package} lies in {out}, where the new model would replace it. Choose a new folder."
        )
    claim_folder(out, "personalize", outside=[site.folder, site.source])
    with exclusive(out):
        results_path, state = out / "results.json", SiteState(out)
        if results_path.exists() and read_json(results_path)["global_model"] != model.checksum():
            raise UserError(f"{out} holds a model made from another model. Choose a new folder.")
        site = with_store(site, state)
        require_sound(site)
        exposure = (
            Exposure(dict.fromkeys(site.subjects, "unseen"))
            if left_out
            else find_exposure(package, model.description, site)
        )
        fair = [subject for subject, role in exposure.roles.items() if role in (*UNSEEN, "unchecked")]
        _require_enough(site, fair)
        has_split = left_out or any(row.split for row in site.rows) or _was_split(state)
        if has_split:
            site = _with_clean_test_set(site, exposure, settings.split_seed) if exposure.seen else site
        else:
            site = site.with_splits({"train": list(site.subjects)})
        splits, name = enrol(site, state, settings, checked=True), folder.resolve().name
        record_inheritance(state, exposure, {})
        if not has_split:
            tuning, tested = cross_validated(name, site, fair, state, settings, model)
        elif splits["train"] and splits["validation"]:
            tuning, tested = on_a_split(name, site, splits, state, settings, model)
        else:
            raise UserError(
                f"{folder}: the split needs training and validation subjects. Add some, or remove it."
            )
        folds = 0 if has_split else min(FOLDS, len(fair))
        scores = tested.model_dump()
        results = {
            "format_version": FORMAT_VERSION,
            "global_model": model.checksum(),
            "started_from": provenance.get("kind"),
            "phantom": site.config.phantom,
            "exposure": f"{_in_words(exposure, folds)} {reference_note(site.scans)}".strip(),
            "folds": folds,
            "overall": {"global": scores["global_model"], "personalized": scores["personalized"]},
            "fine_tuning": tuning.model_dump(),
        }
        write_json(results_path, results)
    return results


def _require_enough(site: Site, fair: list[str]) -> None:
    if len(site.subjects) < _MIN_SUBJECTS:
        raise UserError(
            f"{site.folder}: {len(site.subjects)} labelled subjects, but fine-tuning needs {_MIN_SUBJECTS}."
        )
    if not fair:
        raise UserError(
            f"{site.folder}: every subject went into this model, or may have, so there is no fair test. "
            "Add subjects, or give the global model where it lies beside the site's records: RUN/global, "
            "or STATE/STUDY/global in a deployment. Another hospital of this name must rename its folder."
        )


def _was_split(state: SiteState) -> bool:
    """A folder keeps the subsets that it has."""
    return state.splits.exists() and bool(read_json(state.splits)["subjects"]["validation"])


def _with_clean_test_set(site: Site, exposure: Exposure, seed: int) -> Site:
    """Subjects keep the subset that they had when the model was trained, and one in doubt is never tested."""
    drawn = {subject: subset for subset, each in site.split(seed).items() for subject in each}
    subsets = dict(drawn)
    for subject, role in exposure.roles.items():
        if role in SUBSETS:
            subsets[subject] = role
        elif role == "unknown" and drawn[subject] == "test":
            subsets[subject] = "validation"
    if subsets == drawn:
        return site
    if "test" not in subsets.values():
        # Subjects that no record ties to the model are the only test that is left.
        subsets |= {name: "test" for name, role in exposure.roles.items() if role in (*UNSEEN, "unchecked")}
    return site.with_splits({name: [each for each in subsets if subsets[each] == name] for name in SUBSETS})


def _in_words(exposure: Exposure, folds: int) -> str:
    words = [str(exposure)]
    if "unchecked" in exposure.roles.values():
        words.append("If any of them trained it, the scores are too good.")
    if exposure.seen:
        words.append("Only subjects new to the model are scored.")
    if folds:
        words.append(
            f"The scores are from cross-validation in {folds} folds, and every subject trained model/."
        )
    return " ".join(words)
