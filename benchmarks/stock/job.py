"""Export NVFlare's own FedAvg recipe around a site's script: job.py FOLDER SITES ROUNDS client|documented."""

import json
import sys
from pathlib import Path

from nvflare.app_opt.pt.recipes.fedavg import FedAvgRecipe

folder, sites, rounds, script = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
FedAvgRecipe(
    name="stock",
    model={"class_path": "network.StockNetwork" if script == "client" else "network.DocumentedNetwork"},
    min_clients=sites,
    num_rounds=rounds,
    train_script=str(Path(__file__).with_name(f"{script}.py")),
    key_metric="dice",
).export(str(folder))
if script == "client":
    # NVFlare's default of 2 s between task requests would be a handicap, so this job takes fedlv's interval.
    (path,) = folder.rglob("config_fed_server.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"server": {"task_request_interval": 0.05}}))
