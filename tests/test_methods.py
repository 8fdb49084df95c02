"""Each method's defining arithmetic, by hand, and each job from end to end."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from drafts import check_every_statement
from fedlv.errors import UserError
from fedlv.launch.bundle import job_names, job_settings
from fedlv.learning.cache import Batch
from fedlv.learning.network import build_network, get_weights, outputs_by_class, set_weights, weight_names
from fedlv.learning.package import Model
from fedlv.learning.trainer import Trainer, steps_in
from fedlv.methods import METHODS, LocalTraining, method_for
from fedlv.settings import Settings
from in_process import BRIEF, run_study
from support import load_csv


class GradientDescent:
    def __init__(self, trainer):
        self._trainer = trainer

    def step(self, rate):
        self._trainer.move(self._trainer.take_gradients(), -rate)

    def state(self):
        return {}

    def set_state(self, arrays):
        pass


class Parabola(Trainer):
    """One weight w. The loss is the mean of (w - x)^2 / 2 over a batch, so its slope is w - mean(x)."""

    def __init__(self, start):
        self.network = torch.nn.Linear(1, 1, bias=False)
        self.parameters = [torch.nn.init.constant_(self.network.weight, start)]
        self.optimiser = GradientDescent(self)

    def twin(self):
        return Parabola(0)

    def backward(self, batch):
        loss = ((self.network.weight - batch.images) ** 2).mean() / 2
        loss.backward()
        return loss.detach()

    def batches(self, slices, **which):
        return iter(slices)


def numbers(*values):
    return Batch(*[torch.tensor(values, dtype=torch.float32)] * 3)


def descend(settings, start, batches, rate, kept=None):
    """The weight after each batch, and what the method was given to work with."""
    local, path = LocalTraining("a", Parabola(start), batches, {} if kept is None else kept), []
    with method_for(Settings(**settings)).local_rule(local) as rule:
        for batch in batches:
            rule(batch, rate)
            local.trainer.optimiser.step(rate)
            path.append(local.trainer.network.weight.item())
    return path, local


def personalized(method, local):
    method_for(Settings(method=method, fine_tune_epochs=0)).personalize(local)
    return local.trainer.network.weight.item()


def test_fedavg_descends_the_loss():
    assert descend({"method": "fedavg"}, 0, [numbers(4)] * 2, 0.5)[0] == [2, 3]


@pytest.mark.parametrize("method", ["fedavg", "cyclic", "fedbn"])
def test_fedprox_pulls_any_method_back_to_the_global_weights(method):
    # At w = 2 the slope is (2 - 4) + 3 * (2 - 0).
    assert descend({"method": method, "proximal_mu": 3}, 0, [numbers(4)] * 2, 0.5)[0] == [2, 0]


def test_per_fedavg_takes_the_second_halfs_gradient_after_a_step_on_the_first():
    # The trial step leads from 0 to 0.01 * 100 = 1, where the second half's slope is 1 - 5.
    path, local = descend({"method": "per-fedavg"}, 0, [numbers(100, 5)], 0.5)
    assert path == pytest.approx([2])
    assert personalized("per-fedavg", local) == pytest.approx(2 + 0.01 * (52.5 - 2))


def test_harmofl_takes_the_gradient_a_fixed_distance_uphill():
    # Uphill from 0 is -0.05, however steep the slope.
    for target in (4, 400):
        path, _ = descend({"method": "harmofl", "matching": "none"}, 0, [numbers(target)], 0.5)
        assert path == pytest.approx([0.5 * (target + 0.05)])


def test_apfl_mixes_a_private_model_with_the_global_one():
    kept = {"v:weight": np.array([[3.0]], np.float32), "alpha": np.array([0.5])}
    path, local = descend({"method": "apfl"}, 1, [numbers(4)], 0.1, kept)
    # The mixture is 2, with slope -2. v moves by alpha times that, and alpha by (v - w) times that.
    assert path == pytest.approx([1.3])
    assert (kept["v:weight"].item(), kept["alpha"].item()) == pytest.approx((3.1, 0.9))
    assert personalized("apfl", local) == pytest.approx(0.9 * 3.1 + 0.1 * 1.3)


class Drift(Trainer):
    """Each pass adds 1 to every parameter, and notes how it was asked to train."""

    def train_epoch(self, slices, rule, *, share, **which):
        self.share = share
        self.move([torch.ones_like(each) for each in self.parameters], 1)
        return 0.0


@pytest.mark.parametrize("network", ["packed-dynunet", "unet"])
def test_own_contours_keeps_a_sites_outputs_and_adds_momentum_to_its_change(network):
    settings = Settings(network=network, channels=(8, 8, 8), fine_tune_epochs=0)
    method, trainer = method_for(settings), Drift(settings, torch.device("cpu"))
    slices = SimpleNamespace(structures=settings.structures, labelled=np.array([[True, False, False]] * 100))
    local = LocalTraining("a", trainer, slices, {})
    zeros = {name: np.zeros_like(values) for name, values in get_weights(trainer.network).items()}

    def biases():
        return outputs_by_class(trainer.network, 4)["bias"][:, 0].tolist()

    for number, sent in enumerate([[1.6] * 4, [1.96, 3.56, 1.96, 1.96]], 1):
        set_weights(trainer.network, zeros)
        method.train(local, number)
        # The cavity's output begins round 2 at 1, so it changes by 2: 2 + 0.6 * (2 + 0.6 * 1).
        assert biases() == pytest.approx(sent)
    assert trainer.share == 0.5
    assert not any(each.any() for name, each in get_weights(trainer.network).items() if "running" in name)
    set_weights(trainer.network, zeros)
    method.personalize(local)
    assert biases() == [0, 2, 0, 0]


@pytest.mark.parametrize(("took_part", "kept"), [(True, 2), (False, 4)])
def test_a_hospital_that_took_no_part_keeps_all_of_its_fine_tuning(took_part, kept):
    settings = Settings(channels=(8, 8, 8), fine_tune_epochs=4)
    trainer = Drift(settings, torch.device("cpu"))
    trainer.train_epoch = partial(trainer.train_epoch, share=1)
    slices = SimpleNamespace(structures=settings.structures, labelled=np.ones((100, 3), bool))
    local, method = LocalTraining("a", trainer, slices, {}), method_for(settings)
    if took_part:
        method.train(local, 1)
    start = trainer.parameters[0].detach().clone()
    method.personalize(local)
    assert torch.allclose(trainer.parameters[0], start + kept)


@pytest.mark.parametrize(("slices", "steps"), [(30, 3), (48, 3), (240, 10)])
def test_half_a_pass_never_takes_a_small_site_below_three_steps(slices, steps):
    cavity_only = SimpleNamespace(labelled=np.array([[True, False, False]] * slices))
    assert steps_in(slices, 12, method_for(Settings(batch_size=12)).share_of_a_pass(cavity_only)) == steps


@pytest.mark.parametrize(
    ("schedule", "rates"), [("linear", [0.75, 0.25]), ("decay", [0.85355, 0.14645]), ("constant", [1, 1])]
)
def test_each_batch_takes_the_rate_of_its_place_in_the_schedule(schedule, rates):
    trainer, taken = Parabola(0), []
    trainer.settings = Settings(schedule=schedule, batch_size=2)
    trainer.optimiser = SimpleNamespace(step=taken.append)
    for epoch in range(2):
        trainer.train_epoch(
            [numbers(4)], lambda batch, rate: 0, epoch=epoch, epochs=2, peak_rate=1, stream=""
        )
    assert taken == pytest.approx(rates, abs=1e-5)


def test_each_method_keeps_the_layers_that_its_paper_names():
    network = build_network("packed-dynunet", (8, 16, 16), 3)
    everything = set(get_weights(network))
    kept = {
        name: weight_names(network, method(Settings(matching="none")).local_layers(network))
        for name, method in METHODS.items()
    }
    assert kept["alone"] == everything
    assert kept["fedbn"] == {name for name in everything if ".norm" in name}
    assert kept["last-layer"] == {name for name in everything if ".output_block." in name}
    assert kept["fedper"] == kept["last-layer"] | {name for name in everything if ".upsamples.1." in name}
    assert all(bool(kept[name]) != method.has_global_model for name, method in METHODS.items())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method": "fedav"}, "Did you mean 'fedavg'"),
        ({"network": "resnet"}, "no network 'resnet'"),
        ({"method": "os.system"}, "method"),
        ({"method": "centralised", "quorum": 1}, "no quorum"),
        ({"method": "incremental", "patience": 1}, "patience"),
        ({"method": "harmofl"}, "matching=none"),
        ({"structures": "rv"}, "'lv' must be among"),
    ],
)
def test_settings_that_no_method_can_honour_are_refused(settings, cause):
    with pytest.raises(UserError, match=cause):
        job_settings("personalized", settings)


def test_no_two_jobs_are_the_same():
    assert len({job_settings(job).changed(study="any") for job in job_names()}) == len(job_names())


@pytest.mark.parametrize("job", job_names())
def test_each_job_runs_from_end_to_end(job, small_federation, tmp_path):
    brief = BRIEF if job_settings(job).fine_tune_epochs else BRIEF | {"fine_tune_epochs": 0}
    results = run_study(small_federation, tmp_path, job, **brief)
    method, both = method_for(job_settings(job, brief)), ["site-1", "site-2"]
    visits = {"incremental": [["site-1"], ["site-2"]], "centralised": [["site-1"]] * 2}
    assert [each["sites"] for each in results["rounds"]] == visits.get(job, [both] * 2)
    assert (tmp_path / "global").exists() == method.has_global_model == bool(results["overall"]["global"])
    sent = {row["kind"] for row in load_csv(tmp_path / "sites/site-1/ledger.csv")}
    assert ("weights" in sent) == (job != "alone")
    model = Model.load(tmp_path / "sites/site-1/model")
    assert bool(model.description.preprocessing.amplitude) == (job == "harmofl")
    check_every_statement(results, trained=10, tested=2)
    untrained = get_weights(Trainer(method.settings, torch.device("cpu")).network)
    assert not any(np.array_equal(model.weights[name], untrained[name]) for name in untrained)


def test_a_stock_monai_network_trains_and_is_packaged(small_federation, tmp_path):
    results = run_study(small_federation, tmp_path, **BRIEF, network="unet")
    first, last = (each["losses"]["site-1"] for each in results["rounds"])
    assert last < first
    assert type(Model.load(tmp_path / "global").description.network.build()).__module__.startswith("monai.")
