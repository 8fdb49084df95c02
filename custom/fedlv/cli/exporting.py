"""`export`: a model as a MONAI bundle, which needs no installed fedlv."""

import io
import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

import fedlv
from fedlv.anatomy import convention_in, papillary_note
from fedlv.errors import UserError
from fedlv.files import claim_folder, exclusive, write_bytes, write_json
from fedlv.learning.network import set_weights
from fedlv.learning.package import Model
from fedlv.report.presentation import RESEARCH_NOTE, render

_SCHEMA = (
    "https://github.com/Project-MONAI/MONAI-extra-test-data/releases/download/0.8.1/meta_schema_20240725.json"
)
# What reading, segmenting and measuring import, besides MONAI, PyTorch and NumPy.
_REQUIRED = """
    nibabel scipy scikit-image SimpleITK pydicom highdicom pylibjpeg pylibjpeg-libjpeg pylibjpeg-openjpeg isal
    safetensors pydantic PyYAML psutil typer rich Jinja2 matplotlib contourpy pillow connected-components-3d
""".split()  # noqa: SIM905
# The search for the heart is no chain of MONAI transforms, so the bundle runs its own copy of `predict`.
_INFERENCE = {
    "imports": [
        "$import pathlib",
        "$from fedlv.cli.predicting import predict_scans",
        "$from fedlv.learning.package import Model",
    ],
    "bundle_root": ".",
    "image": "$@bundle_root + '/images'",
    "output_dir": "$@bundle_root + '/eval'",
    "device": "auto",
    "package": "$pathlib.Path(@bundle_root) / 'models'",
    "network_def": "$Model.load(@package).description.network.build()",
    "run": ["$predict_scans(@package, [pathlib.Path(str(@image))], pathlib.Path(str(@output_dir)), @device)"],
}


def export_model(package: Path, out: Path) -> None:
    """Write the bundle to `out`."""
    model, code = Model.load(package), Path(fedlv.__file__).parent
    if len(model.description.preprocessing.amplitude or ()) > 1:
        raise UserError(
            f"{package}: holds its sites' whole mean Fourier spectrum, from which whoever has a scan can "
            "tell whether it was trained on. Run the harmofl job again, which no longer shares one, and "
            "export that."
        )
    claim_folder(out, "export", outside=[code])
    with exclusive(out):
        if (out / "models/model.json").exists() and Model.load(out / "models").checksum() != model.checksum():
            raise UserError(f"{out} holds the bundle of another model. Choose a new folder.")
        model.save(out / "models")
        write_bytes(out / "models/model.pt", _state_dict(model))
        shutil.rmtree(out / "fedlv", ignore_errors=True)
        shutil.copytree(code, out / "fedlv", ignore=shutil.ignore_patterns("__pycache__", "bundle"))
        metadata = _metadata(model)
        write_json(out / "configs/metadata.json", metadata)
        write_json(out / "configs/inference.json", _INFERENCE)
        write_bytes(out / "docs/README.md", render("bundle.md", metadata=metadata).encode())
    print(f"Wrote the bundle to {out}. {out / 'docs/README.md'} says how to run it.")


def _state_dict(model: Model) -> bytes:
    """For MONAI's own tools. fedlv reads only the safetensors file beside it."""
    network, content = model.description.network.build(), io.BytesIO()
    set_weights(network, model.weights)
    torch.save(network.state_dict(), content)
    return content.getvalue()


def _metadata(model: Model) -> dict[str, Any]:
    described = model.description
    crop = {"type": "image", "spatial_shape": [described.preprocessing.crop_size] * 2, "dtype": "float32"}
    outputs = [
        "background",
        *(each.title if each in model.structures else "unused" for each in described.outputs),
    ]
    return {
        "schema": _SCHEMA,
        "version": fedlv.__version__,
        "name": "fedlv cardiac segmentation",
        "task": "Finding and segmenting the heart in short-axis cine MRI",
        "description": f"Segments: {', '.join(each.title for each in model.structures)}. "
        + papillary_note(convention_in(described.provenance)),
        "intended_use": RESEARCH_NOTE,
        "authors": "The study's sites",
        "copyright": "As the study's sites and the terms of their data decide",
        "monai_version": version("monai"),
        "pytorch_version": version("torch").partition("+")[0],  # a build's tag, such as +cpu, is not on PyPI
        "numpy_version": version("numpy"),
        "required_packages_version": {name: version(name) for name in _REQUIRED},
        "label_classes": ", ".join(f"{each.value} {each.title}" for each in model.structures),
        "network_data_format": {
            "inputs": {
                "image": crop
                | {"format": "magnitude", "modality": "MR", "num_channels": 1, "value_range": [0, 1]}
                | {"is_patch_data": True, "channel_def": {"0": "grey levels, as models/model.json describes"}}
            },
            "outputs": {
                "pred": crop
                | {"format": "segmentation", "num_channels": len(outputs), "value_range": []}
                | {"is_patch_data": True, "channel_def": dict(enumerate(outputs))}
            },
        },
    }
