"""The bundle's jobs as NVFlare FedJob objects, for programs that drive NVFlare from Python."""

from typing import Any

from nvflare.fuel.utils.class_utils import instantiate_class
from nvflare.job_config.api import FedJob

from fedlv.launch.bundle import client_config, job_meta, job_settings, server_config, source_files


def fed_job(job: str = "personalized", *, with_code: bool = True, **settings: Any) -> FedJob:
    """The job that `fedlv build` would stage, with `settings` in place of --set.

    Export it with `export_job(folder)`, or run it with `SimEnv(clients=[...]).deploy(...)` after naming
    the sites' folder in the environment variable FEDLV_SITES.
    """
    parsed = job_settings(job, settings)
    meta, server, client = job_meta(parsed), server_config(job, parsed), client_config(job)
    built = FedJob(name=meta.pop("name"), min_clients=meta["min_clients"], meta_props=meta)
    for part in (*server.pop("components"), *server.pop("workflows")):
        built.to_server(instantiate_class(part["path"], part.get("args", {})), id=part["id"])
    for entry in client.pop("executors"):
        built.to_clients(instantiate_class(entry["executor"]["path"], {}), tasks=entry["tasks"])
    built.to_server(server)
    built.to_clients(client)
    # NVFlare's own search for a job's code misses modules that are chosen by name.
    built.set_app_packages(["fedlv"])
    if with_code:
        for place, source in source_files().items():
            built.add_file_to_server(str(source), str(place.parent))
    return built
