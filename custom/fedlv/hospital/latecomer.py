"""Personalising a finished global model at a hospital that took no part. Nothing is sent anywhere."""

from pathlib import Path
from typing import Any

from fedlv.data.checks import require_sound
from fedlv.data.site import open_site
from fedlv.errors import UserError
from fedlv.files import claim_folder, exclusive, read_json, write_json
from fedlv.hospital.enrolment import enrol
from fedlv.hospital.participant import personalize_alone
from fedlv.hospital.state import FORMAT_VERSION, SiteState
from fedlv.learning.package import Model
from fedlv.settings import Settings

_ADJUSTABLE = ("fine_tune_epochs", "fine_tune_rate", "seed", "split_seed")


def personalize(package: Path, folder: Path, out: Path, overrides: dict[str, Any]) -> dict[str, Any]:
    """Write the site's model to `out`/model, and return its test scores before and after."""
    model = Model.load(package)
    provenance = model.description.provenance
    if provenance.get("kind") != "global":
        raise UserError(
            f"{package}: this model is already personalised. Give the global package, RUN/global."
        )
    trained_with = Settings.from_stored(provenance.get("settings"), source=package / "model.json")
    settings = trained_with.changed(**overrides)
    if fixed := [key for key in overrides if key not in _ADJUSTABLE]:
        raise UserError(f"{fixed[0]} is fixed by the model. You can set: {', '.join(_ADJUSTABLE)}.")
    site = open_site(folder)
    require_sound(site)
    claim_folder(out, "personalize", outside=[site.folder, site.source])
    with exclusive(out):
        results_path, state = out / "results.json", SiteState(out)
        if results_path.exists() and read_json(results_path)["global_model"] != model.checksum():
            raise UserError(f"{out} holds a model made from another global model. Choose a new folder.")
        splits = enrol(site, state, settings, checked=True)
        if not (splits["train"] and splits["validation"]):
            raise UserError(
                f"{folder}: fine-tuning needs training and validation subjects, so at least 4 in all."
            )
        tuning, tested = personalize_alone(folder.resolve().name, site, splits, state, settings, model)
        scores = tested.model_dump()
        results = {
            "format_version": FORMAT_VERSION,
            "global_model": model.checksum(),
            "phantom": site.config.phantom,
            "overall": {"global": scores["global_model"], "personalized": scores["personalized"]},
            "fine_tuning": tuning.model_dump(),
        }
        write_json(results_path, results)
    return results
