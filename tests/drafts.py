"""Each sentence that the drafted methods can hold, with the settings under which it is true."""

import re

from fedlv.anatomy import structures_named
from fedlv.methods import method_for
from fedlv.report.methods_text import REFERENCES, draft_methods
from fedlv.settings import Settings

METHODS = {
    "own-contours": "with four changes. The sites were weighted equally, each carried its own output "
    "weights…",
    "fedavg": "with the sites weighted by their training slices.",
    "alone": "Each site trained a model of its own…",
    "centralised": "One model was trained on all the sites' slices together…",
    "incremental": "The method was incremental learning…",
    "cyclic": "The method was cyclic weight transfer (Chang et al., 2018)…",
    "fedbn": "The method was FedBN (Li et al., 2021)…batch normalisation kept at each site.",
    "fedper": "The method was FedPer (Arivazhagan et al., 2019)…",
    "last-layer": "…output layer kept at each site. Split learning (Thapa et al., 2022) inspired this, but "
    "it is not…",
    "apfl": "The method was APFL (Deng et al., 2020)…",
    "per-fedavg": "The method was first-order Per-FedAvg (Fallah et al., 2020)…",
    "harmofl": "The method was HarmoFL (Jiang et al., 2022)…weights. As in its authors' code…mean grey "
    "level.",
}


def statements(results, trained, tested):
    """The sentences that are true of a study on phantoms, in order. An ellipsis stands for further words."""
    given = Settings.parse(results["settings"], source="results.json")
    method, muon = method_for(given), given.optimiser == "muon"
    titles = ", ".join(each.title for each in structures_named(given.structures))
    yield "These are synthetic phantoms. Their scores say nothing about accuracy on real scans."
    yield (
        f"A segmentation model…({titles}) was trained…on {trained} subjects at {len(given.sites)} sites, "
        f"and tested on {tested} other subjects ({2 * tested} scans)."
    )
    if all(cohorts := [site.get("cohort") for site in results["sites"].values()]):
        validated = sum(each["subjects"] for each in cohorts) - trained - tested
        yield f"Another {validated} subject…served for validation…"
    if results["overall"]["personalized"]["lv"]["dice"] is None:
        yield f"The test scores of {', '.join(given.sites)} were withheld…"
    yield f"Unless it gave its own split or shares, each site divided…(seed {given.split_seed})."
    yield "Papillary muscles count as cavity…"
    resampled = f"resampled to {given.spacing_mm} mm and " if given.spacing_mm else ""
    yield f"Slices were {resampled}cropped to {given.crop_size} x {given.crop_size} pixels…"
    if given.matching != "none":
        yield f"Grey levels were matched…all {given.histogram_weighting} counted…for each {given.matching}."
    if given.matching == "site" and method.has_global_model:
        yield "The global model was validated and tested without a site's map…"
    yield f"The network was…DynUNet…with {', '.join(map(str, given.channels))} channels."
    length = (
        f"{given.rounds} epochs at each site" if given.method == "incremental" else f"{given.rounds} rounds"
    )
    yield (
        f"It was trained for {length} with Dice and cross-entropy loss, "
        f"{'Muon (Jordan et al., 2024)…and ' * muon}Adam (Kingma and Ba, 2015){' for the rest' * muon}, "
        f"a {given.schedule}…{given.learning_rate}…batches of {given.batch_size} slices "
        f"and {'no ' * (not given.augment)}augmentation{' by rotation…' * given.augment} (seed {given.seed})."
    )
    if given.method != "incremental":
        yield "In a round, a site made at most one pass over its slices."
    averaged = "The method was federated averaging (McMahan et al., 2017)…"
    yield averaged * (given.method in ("own-contours", "fedavg")) + METHODS[given.method]
    if given.proximal_mu:
        yield f"FedProx's proximal term (Li et al., 2020)…mu {given.proximal_mu}."
    if not method.sends_weights or method.pools_scans:
        yield "…scans were pooled." if method.pools_scans else "No update was sent…"
    elif method.simultaneous and given.aggregation == "masked":
        yield "Updates were masked…sum. Masking followed Bonawitz et al., 2017."
    else:
        yield "Updates were not masked…"
    if not method.has_global_model:
        yield "There was no global model…"
    else:
        best = f"that of round {results['best_round']}…"
        yield f"The global model is {'the last one.' if method.keeps_last_round else best}"
    if given.fine_tune_epochs:
        teacher = "; a site that lacked labels…" if given.method == "own-contours" else "."
        yield (
            f"Each site then fine-tuned the model for {given.fine_tune_epochs} "
            f"epoch…{given.fine_tune_rate})…from{teacher}"
        )
    if (
        given.fine_tune_epochs
        or given.matching == "site"
        or ("personalize" in vars(type(method)) and given.method != "fedavg")
    ):
        yield "A site kept its personalised model only if that validated better…"
    elif method.has_global_model:
        yield "Every site used the global model as it was."
    yield "A mask was made without the label…pair. The network searched…in " + (
        "several mirrored views…" if given.test_time_flips else "one view."
    )
    yield "In a cine each frame had one view…"
    yield "On the scan's own grid each voxel took the likeliest class. Each chamber kept…"
    yield ("Dice and the 95th-percentile Hausdorff distance…1.05 g/ml for the mass. A scan…was missed…")
    if any(site["personalized"]["edv"]["signed"] for site in results["sites"].values()):
        yield "Of the test scores, sites reported…privacy. From these were pooled…(Bland and Altman, 1986)…"
    else:
        yield "Of the test scores, sites reported only means."
    yield (
        "The study ran on NVIDIA FLARE (Roth et al., 2022) and used MONAI (Cardoso et al., 2022). Versions:…"
    )


def check_every_statement(results, *, trained, tested):
    """The draft is those sentences and no other, and lists just the references that it names."""
    text, listed = draft_methods(results).split("\nReferences")
    rest = " ".join(text.split()) + " "
    within_a_sentence = r"(?:(?!\. [A-Z]).)*?"
    for statement in statements(results, trained, tested):
        pattern = re.escape(statement).replace("…", within_a_sentence) + r"\.?(?<=\.) (?=[A-Z]|$)"
        found = re.match(pattern, rest)
        assert found, (statement, rest)
        rest = rest[found.end() :]
    assert not rest
    named = set(re.findall(r"\w+ (?:et al\.|and \w+), \d{4}|Li Chunzhen", text))
    assert named == {name for name in REFERENCES if f"\n{name}. " in listed}
