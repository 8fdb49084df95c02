"""Export NVFlare's own FedAvg recipe around client.py: job.py FOLDER SITES ROUNDS."""

import json
import sys
from pathlib import Path

from nvflare.app_opt.pt.recipes.fedavg import FedAvgRecipe

folder, sites, rounds = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
FedAvgRecipe(
    name="stock",
    model={"class_path": "network.StockNetwork"},
    min_clients=sites,
    num_rounds=rounds,
    train_script=str(Path(__file__).with_name("client.py")),
    key_metric="dice",
).export(str(folder))
# NVFlare's default of 2 s between task requests would be a handicap, so this job takes fedlv's interval.
(path,) = folder.rglob("config_fed_server.json")
path.write_text(json.dumps(json.loads(path.read_text()) | {"server": {"task_request_interval": 0.05}}))
