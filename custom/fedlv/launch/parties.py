"""Provisioning kits for a federation on this machine, and running each party's process from its kit."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import yaml

from fedlv.errors import UserError
from fedlv.hospital.folders import SERVER
from fedlv.launch.bundle import BUNDLE
from fedlv.launch.console import AdminConsole
from fedlv.launch.guard import Guarded


class Parties:
    """A server, its sites and its coordinator, with mutual TLS on a free loopback port.

    `folder` gets the kits, with their private keys, and its path must have no space.
    """

    def __init__(self, folder: Path, sites: Iterable[str], env: Mapping[str, str], transcript: Path) -> None:
        self._env = dict(env)
        # The kits' scripts call python3, which must be this one.
        self._env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env.get("PATH", os.defpath)])
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self.kits, admin_kit = self._provision(folder, list(sites))
        self.console = AdminConsole(admin_kit, self._env, transcript)
        self._processes: dict[str, Guarded] = {}

    def start(self, party: str, lock: int | None = None) -> None:
        """Start a site or, first of all, SERVER. `lock` is held until its processes have gone."""
        kit = self.kits[party]
        command = ["bash", str(kit / "startup" / "sub_start.sh"), "--once"]
        self._processes[party] = Guarded(command, log=kit / "output.log", env=self._env, lock=lock)
        if party == SERVER:
            self._wait_for_server()

    def running(self, party: str) -> bool:
        """Whether the party was started and is still up."""
        return party in self._processes and self._processes[party].running

    def stop(self) -> None:
        """End every party's processes."""
        try:
            self.console.close()
        finally:
            while self._processes:
                self._processes.popitem()[1].stop()

    def _provision(self, folder: Path, sites: list[str]) -> tuple[dict[str, Path], Path]:
        project = yaml.safe_load((BUNDLE / "poc" / "project.yml").read_text())
        server, admin = project["participants"]
        server["fed_learn_port"] = self._port
        project["participants"] += [{"name": name, "type": "client", "org": server["org"]} for name in sites]
        (folder / "project.yml").write_text(yaml.safe_dump(project, sort_keys=False))
        command = [sys.executable, "-m", "nvflare.lighter.provision", "-p", "project.yml", "-w", "."]
        provisioned = subprocess.run(command, cwd=folder, env=self._env, capture_output=True, text=True)
        kits = folder / project["name"] / "prod_00"
        if not kits.is_dir():
            raise UserError(f"NVFlare could not provision the kits: {provisioned.stdout}{provisioned.stderr}")
        return {SERVER: kits / server["name"]} | {name: kits / name for name in sites}, kits / admin["name"]

    def _wait_for_server(self) -> None:
        """A client that finds no server backs off for many seconds."""
        while self.running(SERVER):
            with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", self._port)):
                return
            time.sleep(0.2)
        raise UserError("The process of the server died.")
