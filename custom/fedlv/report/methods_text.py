"""How a study was made, in words."""

from collections.abc import Mapping
from typing import Any

from fedlv.anatomy import convention_in, papillary_note_for_sites, structures_named
from fedlv.methods import METHODS
from fedlv.migrations.study_results import labelled_structures
from fedlv.report.paper import agreement_gaps
from fedlv.report.presentation import render
from fedlv.report.score_tables import ScoreSheet
from fedlv.settings import Settings

# A draft lists those that it names.
REFERENCES = {
    "Arivazhagan et al., 2019": "Federated learning with personalization layers. arXiv:1912.00818.",
    "Bland and Altman, 1986": "Statistical methods for assessing agreement between two methods of clinical "
    "measurement. Lancet 327(8476):307-310.",
    "Bonawitz et al., 2017": "Practical secure aggregation for privacy-preserving machine learning. "
    "ACM CCS, 1175-1191.",
    "Cardoso et al., 2022": "MONAI: an open-source framework for deep learning in healthcare. "
    "arXiv:2211.02701.",
    "Chang et al., 2018": "Distributed deep learning networks among institutions for medical imaging. "
    "J Am Med Inform Assoc 25(8):945-954.",
    "Deng et al., 2020": "Adaptive personalized federated learning. arXiv:2003.13461.",
    "Fallah et al., 2020": "Personalized federated learning with theoretical guarantees: a model-agnostic "
    "meta-learning approach. NeurIPS 33:3557-3568.",
    "Jiang et al., 2022": "HarmoFL: harmonizing local and global drifts in federated learning on "
    "heterogeneous medical images. AAAI 36:1087-1095.",
    "Jordan et al., 2024": "Muon: an optimizer for hidden layers in neural networks. "
    "https://kellerjordan.github.io/posts/muon/",
    "Kingma and Ba, 2015": "Adam: a method for stochastic optimization. ICLR.",
    "Li et al., 2020": "Federated optimization in heterogeneous networks. MLSys 2:429-450.",
    "Li et al., 2021": "FedBN: federated learning on non-IID features via local batch normalization. ICLR.",
    "Li Chunzhen": "A paper on personalised federated left-ventricle segmentation, Fuzhou University. "
    "[To complete: fedlv's authors could not confirm its title, year or venue.]",
    "McMahan et al., 2017": "Communication-efficient learning of deep networks from decentralized data. "
    "AISTATS.",
    "Roth et al., 2022": "NVIDIA FLARE: federated learning from simulation to real-world. arXiv:2210.13291.",
    "Thapa et al., 2022": "SplitFed: when federated learning meets split learning. AAAI. arXiv:2004.12088.",
}


def aggregation_note(results: Mapping[str, Any]) -> str:
    """Whether the server could see each site's update and, if so, why."""
    if results.get("aggregation") == "masked":
        return "Updates were masked: the server saw only their sum."
    settings = Settings.from_stored(results["settings"])
    method = METHODS.get(settings.method)
    if method and not method.sends_weights:
        return "No update was sent: each site trained alone."
    if method and method.pools_scans:
        return "Nothing was kept private: the sites' training scans were pooled."
    if "aggregation" not in results:
        reason = "this version of fedlv had no masking"
    elif method and not method.simultaneous:
        reason = f"in the method '{settings.method}' one site trains at a time"
    elif len(settings.sites) == 1:
        reason = "a single site has no others to hide among"
    else:
        reason = "the study's setting is aggregation=plain"
    return f"Updates were not masked, because {reason}: the server saw each of them."


def exposure_note(results: Mapping[str, Any]) -> str:
    """A warning for the sites whose test subjects may have trained the model that the study started from."""
    sites = ", ".join(name for name, site in results["sites"].items() if site.get("test_may_be_seen"))
    return sites and (
        f"Test subjects of {sites} may have trained the model that the study started from, so those scores "
        "and the totals may be too good."
    )


def papillary_note_of(results: Mapping[str, Any]) -> str:
    """How the study's sites count papillary muscles."""
    return papillary_note_for_sites({name: convention_in(site) for name, site in results["sites"].items()})


def draft_methods(results: Mapping[str, Any]) -> str:
    """Paragraphs for a paper's methods, and the references that they name."""
    settings, sites = Settings.from_stored(results["settings"]), results["sites"]
    method = METHODS.get(settings.method)
    tested = {name: site["personalized"]["lv"] for name, site in sites.items()}
    labelled = {name for site in sites.values() for name in labelled_structures(site)}
    cohorts = [site.get("cohort") for site in sites.values()]
    text = render(
        "methods.txt",
        results=results,
        settings=settings,
        method=method,
        # For a method of another package: its docstring begins with what it does.
        summary=(method.__doc__ or "").partition("\n")[0] if method else "",
        structures=[each.title for each in structures_named(labelled)],
        test_subjects=sum(each.get("subjects", 0) for each in tested.values()),
        test_scans=sum(each["scans"] for each in tested.values()),
        subjects=sum(each["subjects"] for each in cohorts) if all(cohorts) else None,
        agreement_gaps=agreement_gaps(ScoreSheet.from_results(results)),
        untested=[name for name, each in tested.items() if not each["scans"]],
        withholding=[name for name, each in tested.items() if each["scans"] and each["dice"] is None],
        exposure=exposure_note(results),
        aggregation=aggregation_note(results),
        papillary_note=papillary_note_of(results),
    )
    draft = "\n\n".join(" ".join(paragraph.split()) for paragraph in text.split("¶"))
    cited = [f"{name}. {rest}" for name, rest in REFERENCES.items() if name in draft]
    return "\n".join([f"{draft}\n", "References, to which each site's data set should be added:", *cited, ""])
