"""The `fedlv` command. Here are the arguments and options that several of its commands take."""

from pathlib import Path
from typing import Annotated

import typer

Out = Annotated[
    Path, typer.Option("--out", metavar="DIR", help="Where to write: a new, empty or earlier output folder.")
]
Sites = Annotated[Path, typer.Argument(metavar="SITES", help="A folder with one folder for each site.")]
SiteFolder = Annotated[Path, typer.Argument(metavar="SITE", help="A site's data folder.")]
Package = Annotated[Path, typer.Argument(metavar="MODEL", help="A model package, such as RUN/global.")]
Job = Annotated[str, typer.Option("--job", help="personalized, accurate, paper or a baseline.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting; repeatable.")
]
Code = Annotated[
    bool, typer.Option(help="Ship fedlv's code in the job's custom/ folder, or rely on each party's install.")
]
StartFrom = Annotated[
    Path | None, typer.Option(metavar="MODEL", help="Start from this model package, such as RUN/global.")
]
AdminKit = Annotated[Path, typer.Argument(metavar="ADMIN_KIT", help="The coordinator's kit.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
