"""A site joins a study, or shows that it is unchanged since it joined."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedlv.data.checks import require_sound
from fedlv.data.scan_store import forget_others
from fedlv.data.site import Site
from fedlv.data.splits import Splits
from fedlv.files import read_json, write_bytes, write_json
from fedlv.hospital.register import Register
from fedlv.hospital.state import FORMAT_VERSION, SiteState, last_round
from fedlv.methods import method_for
from fedlv.migrations.state_folders import first_splits
from fedlv.protocol.reports import Fault, SiteError
from fedlv.settings import Settings

_PUT_BACK = "Put that back, or start a new study in another folder."


def require_enough_subjects(site: Site, splits: Splits) -> None:
    """Refuse a site whose training subjects are too few to hide any one of them."""
    count, needed = len(splits["train"]), site.config.privacy.min_training_subjects
    if count < needed:
        raise SiteError(
            Fault.TOO_FEW_SUBJECTS,
            f"{site.folder}: {count} training subjects, but a site shares nothing from fewer than {needed}. "
            f"Add subjects: a random split needs {needed + 2} in all."
            + f" Or put {needed} in train, with a 'split' column in cases.csv."
            * (len(site.subjects) >= needed),
        )


def with_store(site: Site, state: SiteState) -> Site:
    """The same site, keeping the scans that it decodes in `state`, where `enrol` and other processes look."""
    root, cache = state.root.resolve(), state.cache.resolve()
    folders = {site.folder.resolve(), site.source.resolve()}
    files = {path.resolve() for row in site.rows for path in (row.image, *row.labels)}
    if any(root.is_relative_to(folder) or folder.is_relative_to(root) for folder in folders) or any(
        file.is_relative_to(cache) for file in files
    ):
        raise SiteError(
            Fault.BAD_CONFIGURATION,
            f"The study's folder {state.root} and the data of {site.folder} lie one inside the other. "
            "Choose folders that are apart.",
        )
    return replace(site, store=_store(state))


def enrol(
    site: Site,
    state: SiteState,
    settings: Settings,
    *,
    checked: bool = False,
    register: Register | None = None,
) -> Splits:
    """Check the data and fix the splits or, in a study under way, make sure that nothing has changed.

    `checked` says that `require_sound` has already passed the site. In a deployment, the `register` holds
    the subsets that the site's earlier studies gave.
    """
    site = with_store(site, state)
    stored = read_json(state.enrolment) if state.enrolment.exists() else None
    if not checked and (site.listing_problems or not stored):
        require_sound(site)
        checked = True
    enrolment = _enrolment(site, settings)
    if stored:
        if state.histograms.exists():
            _require_unchanged(site, state, settings, enrolment)
            if settings.rounds != (rounds := stored["settings"]["rounds"]):
                if settings.rounds > rounds:
                    _keep_outputs(state, rounds)
                write_json(state.enrolment, stored := stored | {"settings": enrolment["settings"]})
        if _has_same_data(enrolment, stored) and not settings.differences(stored["settings"]):
            if "labels" in stored and not any(row.visit for row in site.rows):
                return read_json(state.splits)["subjects"]
            if splits := first_splits(site, state, checked=checked):
                return splits
    if not checked:
        require_sound(site)
    if register:
        require_enough_subjects(site, register.splits(state, settings.split_seed, binding=False))
        splits = register.splits(state, settings.split_seed)
    else:
        splits = site.split(settings.split_seed, state.inherited_subsets())
    state.enrolment.unlink(missing_ok=True)
    _clear_cache(site, state)
    write_json(state.splits, {"format_version": FORMAT_VERSION, "subjects": splits})
    write_json(state.enrolment, enrolment)
    return splits


def rehearse(site: Site, state: SiteState, settings: Settings, register: Register | None) -> None:
    """Raise whatever the site's data and its earlier studies would at `enrol`, and fix nothing."""
    require_sound(site)
    if state.begun:
        _require_unchanged(site, state, settings, _enrolment(site, settings))
    elif register:
        require_enough_subjects(site, register.splits(state, settings.split_seed, binding=False))
    else:
        require_enough_subjects(site, site.split(settings.split_seed, {}))


def _enrolment(site: Site, settings: Settings) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "data": site.fingerprint(),
        "labels": _label_rules(site),
        "settings": settings.identity(),
    }


def _has_same_data(enrolment: dict[str, Any], stored: dict[str, Any]) -> bool:
    return all(stored.get(key, enrolment[key]) == enrolment[key] for key in ("data", "labels"))


def _require_unchanged(site: Site, state: SiteState, settings: Settings, enrolment: dict[str, Any]) -> None:
    """For a study under way. Its rounds can grow and, if another site declined that, shrink again."""
    stored = read_json(state.enrolment)
    changes = settings.differences(stored["settings"])
    others = settings.changed(rounds=stored["settings"]["rounds"]).differences(stored["settings"])
    if others or (changes and method_for(settings).rounds() < last_round(state.checkpoints)):
        raise SiteError(Fault.SETTINGS_CHANGED, f"{state.root}: {'; '.join(changes)}. {_PUT_BACK}")
    if not _has_same_data(enrolment, stored):
        raise SiteError(
            Fault.DATA_CHANGED, f"{site.folder}: the data changed after this study began. {_PUT_BACK}"
        )


def _keep_outputs(state: SiteState, rounds: int) -> None:
    """Copy what a finished study made, because its further rounds will replace it."""
    kept = state.root / "earlier" / f"round-{rounds}"
    outputs = [*state.model.glob("*"), *state.root.glob("scores.*"), state.slices, state.root / "report.html"]
    for path in filter(Path.is_file, outputs):
        write_bytes(kept / path.relative_to(state.root), path.read_bytes())


def _label_rules(site: Site) -> dict[str, Any]:
    """All that decides the masks besides the files. Studies of fedlv 0.1.0 did not record it."""
    values, own = (
        {name: list(each) for name, each in legend.items()}
        for legend in (site.labels, site.config.labels or {})
    )
    return {"legend": values | own, "sparse": site.config.sparse_labels}


def _store(state: SiteState) -> Path:
    return state.cache / "scans"


def _clear_cache(site: Site, state: SiteState) -> None:
    """Delete whatever was made from other splits or settings. Decoded scans depend on neither."""
    forget_others(_store(state), site.rows)
    for path in set(state.cache.glob("*")) - {_store(state)}:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
