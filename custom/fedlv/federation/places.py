"""Where a party finds its data and keeps its state, in the simulator and in a deployment."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from nvflare.apis.fl_context import FLContext
from nvflare.private.fed.simulator.simulator_const import SimulatorConstants

from fedlv.data.config import KIT_FILE, KitConfig
from fedlv.data.site import Site, open_site
from fedlv.errors import UserError
from fedlv.hospital.state import SiteState

SITES_VARIABLE, OUT_VARIABLE = "FEDLV_SITES", "FEDLV_OUT"


def in_simulator(fl_ctx: FLContext) -> bool:
    return bool(fl_ctx.get_job_id() == SimulatorConstants.JOB_NAME)


def kit_folder(fl_ctx: FLContext) -> Path:
    """The party's local/ folder."""
    return Path(fl_ctx.get_engine().get_workspace().get_site_config_dir())


def _simulated_run(fl_ctx: FLContext) -> Path:
    """The run's folder: the one that `fedlv run` names, or else the simulator's workspace."""
    return Path(os.environ.get(OUT_VARIABLE) or kit_folder(fl_ctx).parent.parent)


def _kit(fl_ctx: FLContext) -> KitConfig:
    path = kit_folder(fl_ctx) / KIT_FILE
    if not path.is_file():
        raise UserError(f"This kit has no local/{KIT_FILE}. Add it with 'fedlv kit'.")
    return KitConfig.read(path)


def server_folder(fl_ctx: FLContext, study: str) -> Path:
    return _simulated_run(fl_ctx) if in_simulator(fl_ctx) else _kit(fl_ctx).state / study


@dataclass(frozen=True)
class SitePlace:
    data: Path
    state: SiteState
    kit: KitConfig | None  # None in the simulator

    @classmethod
    def of(cls, fl_ctx: FLContext, study: str) -> "SitePlace":
        if not in_simulator(fl_ctx):
            kit = _kit(fl_ctx)
            if kit.data is None:
                raise UserError(f"local/{KIT_FILE} names no data folder. Add it with 'fedlv kit --data'.")
            return cls(kit.data, SiteState(kit.state / study), kit)
        if not os.environ.get(SITES_VARIABLE):
            raise UserError(f"Set {SITES_VARIABLE} to the folder that holds one folder for each site.")
        # The simulator changes directory, but PWD still says where a relative path was typed.
        sites, name = Path(os.environ.get("PWD", ""), os.environ[SITES_VARIABLE]), fl_ctx.get_identity_name()
        return cls(sites / name, SiteState(_simulated_run(fl_ctx) / "sites" / name), None)

    def open(self) -> Site:
        site = open_site(self.data)
        return replace(site, config=site.config.under(self.kit)) if self.kit else site
