"""`predict`, and the commands of whoever reads its folder: `review`, `accept` and `measure`."""

import shlex
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedlv.errors import UserError

if TYPE_CHECKING:
    from fedlv.prediction.decisions import Outcome

_say = partial(print, flush=True)
Results = Annotated[Path, typer.Argument(metavar="OUT", help="A folder that 'predict' wrote.")]
Reader = Annotated[
    str | None, typer.Option(metavar="NAME", help="Whom the record names. By default, your login name.")
]

app = typer.Typer()


def predict_scans(model: Path, scans: list[Path], out: Path, device: str) -> None:
    """Measure the studies, printing a line for each. Fails at the end if any gave no numbers."""
    from fedlv.prediction import Predictor, predict

    predictor = Predictor(model, device=device)
    _say(f"Device: {predictor.device}")
    measurements = predict(predictor, scans, out, on_progress=_say)
    _say(f"Wrote {out / 'measurements.csv'} and {out / 'review.html'}")
    _say(f"To correct and accept the masks: fedlv review {shlex.quote(str(out))}")
    if failed := sum(measurement.failed for measurement in measurements):
        raise UserError(f"{failed} of {len(measurements)} scans could not be measured; their lines say why.")


def _repeatable(metavar: str, text: str) -> object:
    return typer.Option(metavar=metavar, help=f"{text} Repeatable.")


@app.command()
def review(
    out: Results,
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1. By default, any free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the editor in a browser.")] = True,
    reader: Reader = None,
) -> None:
    """Look at, correct and accept the masks in a browser. Every change is saved at once."""
    from fedlv.review.app import serve

    serve(out, port=port, browser=browser, reader=reader, say=_say)


@app.command()
def accept(
    out: Results,
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="As in NAME_seg.nii.gz.")],
    withdraw: Annotated[bool, typer.Option("--withdraw", help="Leave them unaccepted instead.")] = False,
    drop: Annotated[
        list[str] | None,
        _repeatable("SLICE", "First drop a slice, from 1 at the base: 1, or only 1:rv, 1:ES or 1:lv:ES."),
    ] = None,
    keep: Annotated[list[str] | None, _repeatable("SLICE", "First count a dropped slice again.")] = None,
    ed: Annotated[list[str] | None, _repeatable("FRAME", "First choose ED, from 0: 24, or rv:24.")] = None,
    es: Annotated[list[str] | None, _repeatable("FRAME", "First choose ES, likewise.")] = None,
    reader: Reader = None,
) -> None:
    """Accept these studies' present masks, which then join the site in OUT/accepted."""
    from fedlv import prediction

    choices = {"drop": drop or (), "keep": keep or (), "ed": ed or (), "es": es or ()}
    outcome = prediction.accept(out, names, withdraw=withdraw, **choices, reader=reader, on_progress=_say)
    _conclude(out, outcome)


@app.command()
def measure(
    out: Results,
    reader: Reader = None,
    sheet: Annotated[Path | None, typer.Option("--review", hidden=True)] = None,
) -> None:
    """Take in masks that were corrected in other programs, and write the folder's files again."""
    from fedlv import prediction

    if sheet:
        raise UserError(
            "--review is gone, as such a file did not say which mask was looked at. Decide in 'fedlv review "
            "OUT', or with 'fedlv accept OUT NAME... [--drop SLICE]'."
        )
    outcome = prediction.remeasure(out, reader=reader, on_progress=_say)
    _say(f"Studies measured again: {len(outcome.renewed)}.")
    _conclude(out, outcome)


def _conclude(out: Path, outcome: "Outcome") -> None:
    _say(f"Accepted: {outcome.accepted}.")
    if outcome.accepted:
        _say(f"The accepted studies are the site {out / 'accepted'}")
    if outcome.problems:
        raise UserError("\n".join(["These studies were left as they were:", *outcome.problems]))
