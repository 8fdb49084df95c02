"""Where a party finds its data and keeps its state, in the simulator and in a deployment."""

import os
from pathlib import Path

from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext
from nvflare.private.fed.simulator.simulator_const import SimulatorConstants

from fedlv.data.config import KIT_FILE, KitConfig
from fedlv.errors import UserError
from fedlv.hospital.credentials import Credentials
from fedlv.hospital.ownership import SERVER, claim_state
from fedlv.hospital.state import SitePlace, SiteState
from fedlv.methods import method_for
from fedlv.settings import Settings
from fedlv.study.warm_start import START_FOLDER
from fedlv.workers import available_cores

SITES_VARIABLE, OUT_VARIABLE, DEVICE_VARIABLE = "FEDLV_SITES", "FEDLV_OUT", "FEDLV_DEVICE"


def in_simulator(fl_ctx: FLContext) -> bool:
    """Under `nvflare simulator` or `SimEnv`, as against a provisioned deployment."""
    return bool(fl_ctx.get_job_id() == SimulatorConstants.JOB_NAME)


def thread_share(settings: Settings) -> int:
    """Threads for each site on one machine. Where sites train one after another, each has all the cores."""
    return max(1, available_cores() // (len(settings.sites) if method_for(settings).simultaneous else 1))


def kit_folder(fl_ctx: FLContext) -> Path:
    """The party's local/ folder."""
    return Path(fl_ctx.get_engine().get_workspace().get_site_config_dir())


def start_folder(fl_ctx: FLContext) -> Path:
    """Where the job holds the model that it starts from, if it has one."""
    return Path(fl_ctx.get_engine().get_workspace().get_app_dir(fl_ctx.get_job_id()), START_FOLDER)


def _simulated_run(fl_ctx: FLContext) -> Path:
    """The run's folder: the one that `fedlv run` names, or else the simulator's workspace."""
    return Path(os.environ.get(OUT_VARIABLE) or kit_folder(fl_ctx).parent.parent)


def _kit(fl_ctx: FLContext) -> KitConfig:
    path = kit_folder(fl_ctx) / KIT_FILE
    if not path.is_file():
        raise UserError(f"This kit has no local/{KIT_FILE}. Add it with 'fedlv kit'.")
    return KitConfig.read(path)


def server_folder(fl_ctx: FLContext, study: str) -> Path:
    """Where the server keeps `study`. Its errors reach the coordinator, so they name no path."""
    if in_simulator(fl_ctx):
        return _simulated_run(fl_ctx)
    try:
        state = _kit(fl_ctx).state
        claim_state(state, SERVER)
    except UserError:
        raise UserError(
            "The server's kit names no state folder of its own. Run 'fedlv kit' there, which says why."
        ) from None
    return state / study


def site_place(fl_ctx: FLContext, study: str) -> SitePlace:
    """Where this site's data are, and where it keeps `study`."""
    name = fl_ctx.get_identity_name()
    if not in_simulator(fl_ctx):
        kit = _kit(fl_ctx)
        if kit.data is None:
            raise UserError(f"local/{KIT_FILE} names no data folder. Add it with 'fedlv kit --data'.")
        claim_state(kit.state, name, kit.data)
        credentials = Credentials(kit_folder(fl_ctx).with_name("startup"), kit.state)
        scope = fl_ctx.get_prop(FLContextKey.JOB_SCOPE_NAME) or ""
        return SitePlace(
            kit.data, SiteState(kit.state / study), kit, credentials, start_folder(fl_ctx), scope
        )
    if not os.environ.get(SITES_VARIABLE):
        raise UserError(f"Set {SITES_VARIABLE} to the folder that holds one folder for each site.")
    # The simulator changes directory, but PWD still says where a relative path was typed.
    data = Path(os.environ.get("PWD", ""), os.environ[SITES_VARIABLE], name)
    state = SiteState(_simulated_run(fl_ctx) / "sites" / name)
    return SitePlace(data, state, device=os.environ.get(DEVICE_VARIABLE))
