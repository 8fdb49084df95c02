"""Personalising a finished model at one hospital. Nothing is sent anywhere."""

from pathlib import Path
from typing import Any

from fedlv.data.checks import require_sound
from fedlv.data.site import Site, open_site
from fedlv.data.splits import SUBSETS, split_subjects
from fedlv.errors import UserError
from fedlv.files import claim_folder, exclusive, read_json, write_json
from fedlv.hospital.enrolment import enrol, with_store
from fedlv.hospital.inheritance import record_inheritance
from fedlv.hospital.participant import personalize_alone
from fedlv.hospital.state import FORMAT_VERSION, SiteState
from fedlv.hospital.tracing import find_exposure
from fedlv.learning.package import Model
from fedlv.measures.exposure import UNSEEN, Exposure
from fedlv.methods import method_for
from fedlv.settings import Settings

_ADJUSTABLE = ("fine_tune_epochs", "fine_tune_rate", "seed", "split_seed")
_SEED_KEPT = " The split_seed that you set was not used: the study's is kept, so that the test stays fair."


def personalize(
    package: Path, folder: Path, out: Path, overrides: dict[str, Any], *, left_out: bool = False
) -> dict[str, Any]:
    """Write the site's model to `out`/model, and return its test scores before and after.

    `left_out` is for a caller that itself trained the model without this site.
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
        # Unless the site is known to be new, another draw could test on subjects that trained the model.
        reseeded = settings.split_seed != trained_with.split_seed and {*exposure.roles.values()} != {"unseen"}
        if reseeded:
            settings = settings.changed(split_seed=trained_with.split_seed)
        if exposure.seen:
            site = _with_clean_test_set(site, exposure, settings.split_seed)
        splits = enrol(site, state, settings, checked=True)
        record_inheritance(state, exposure, {})
        if not (splits["train"] and splits["validation"]):
            raise UserError(
                f"{folder}: fine-tuning needs training and validation subjects, so at least 4 in all."
            )
        tuning, tested = personalize_alone(folder.resolve().name, site, splits, state, settings, model)
        scores = tested.model_dump()
        results = {
            "format_version": FORMAT_VERSION,
            "global_model": model.checksum(),
            "started_from": provenance.get("kind"),
            "phantom": site.config.phantom,
            "exposure": _in_words(exposure) + _SEED_KEPT * reseeded,
            "overall": {"global": scores["global_model"], "personalized": scores["personalized"]},
            "fine_tuning": tuning.model_dump(),
        }
        write_json(results_path, results)
    return results


def _with_clean_test_set(site: Site, exposure: Exposure, seed: int) -> Site:
    """Subjects keep the subset that they had when the model was trained, and one in doubt is never tested."""
    drawn = {subject: subset for subset, each in split_subjects(site.rows, seed).items() for subject in each}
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
    if "test" not in subsets.values():
        raise UserError(
            f"{site.folder}: this site took part in training the model, and none of its subjects is known to "
            "have been held out, so there would be no fair test. Give the package where it lies beside "
            "the site's records: RUN/global, or STATE/STUDY/global in a deployment. If this is another "
            "hospital that has the same name, rename its folder."
        )
    return site.with_splits({name: [each for each in subsets if subsets[each] == name] for name in SUBSETS})


def _in_words(exposure: Exposure) -> str:
    if "unchecked" in exposure.roles.values():
        return f"{exposure} If any of them trained it, the test scores are too good."
    return f"{exposure} Only subjects new to the model are tested." if exposure.seen else str(exposure)
