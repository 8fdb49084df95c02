import pytest

from fedlv.comparison.plan import METHODS, plan_runs, seeds_by_method
from fedlv.comparison.statistics import paired_difference
from fedlv.errors import UserError
from support import TINY, fedlv, load_csv, load_json, sets


@pytest.mark.parametrize("base", ["personalized", "accurate"])
def test_every_method_gets_the_same_passes_splits_and_network(base):
    runs = plan_runs(seeds_by_method("all, FedAvg:3", 1), base, {"rounds": "16"})
    assert len(runs) == len(METHODS) + 2
    assert {run.settings.rounds + run.settings.fine_tune_epochs for run in runs} == {16}
    assert (
        len(
            {
                (each.channels, each.split_seed, each.augment, each.batch_size)
                for each in (run.settings for run in runs)
            }
        )
        == 1
    )
    assert {run.method for run in runs if run.settings.matching != "none"} == {
        "personalized",
        "fedavg-matching",
    }
    assert [run.settings.seed for run in runs if run.method == "fedavg"] == [0, 1, 2]


def test_an_unknown_method_is_named():
    with pytest.raises(UserError, match="Did you mean 'centralised'"):
        seeds_by_method("centralized", 1)


def test_the_bootstrap_pairs_scans_and_resamples_subjects():
    base = {("a", str(subject), phase): subject / 40 for subject in range(40) for phase in ("ED", "ES")}
    steady = paired_difference({key: value + 0.01 for key, value in base.items()}, base)
    assert (steady.low, steady.mean, steady.high) == pytest.approx((0.01, 0.01, 0.01))
    # Forty subjects at plus or minus 1 have a standard error of 0.158; eighty scans would have 0.112.
    mixed = paired_difference({key: value + (-1) ** int(key[1]) for key, value in base.items()}, base)
    assert (mixed.low, mixed.high) == pytest.approx((-0.31, 0.31), abs=0.03)


def compare(federation, out, methods, *more):
    fedlv("compare", federation, "--out", out, "--methods", methods, *sets(TINY), *more)
    return {(row["method"], row["scope"]): row for row in load_csv(out / "comparison.csv")}


def sent(run, site):
    return [row["kind"] for row in load_csv(run / "sites" / site / "ledger.csv")]


def test_a_comparison_runs_on_nvflare_and_continues_where_it_stopped(federation, tmp_path):
    out = tmp_path / "out"
    compare(federation, out, "alone")
    alone, pooled = out / "runs/alone-seed0", out / "runs/centralised-seed0"
    finished = (alone / "results.json").stat().st_mtime_ns
    rows = compare(federation, out, "alone,centralised,personalized")
    assert (alone / "results.json").stat().st_mtime_ns == finished
    assert "weights" not in sent(alone, "site-1")
    assert not (alone / "global").exists()
    assert [sent(pooled, site).count("weights") for site in ("site-1", "site-2")] == [4, 0]
    ours = load_json(out / "runs/personalized-seed0/results.json")["overall"]["personalized"]["lv"]["dice"]
    reference = rows["Centralised (simulation only)", "all sites"]
    assert float(rows["FedAvg + both (ours)", "all sites"]["lv_dice"]) == pytest.approx(ours)
    assert float(reference["ours_minus_lv_dice_mean"]) == pytest.approx(ours - float(reference["lv_dice"]))
    for name in ("comparison.md", "comparison.html"):
        assert all(
            words in (out / name).read_text() for words in ("99.63", "data differ", "synthetic phantoms")
        )


@pytest.mark.slow
def test_the_other_methods_and_leaving_a_site_out(federation, tmp_path):
    rows = compare(federation, tmp_path, "incremental,cyclic,fedprox,fedbn,fedper", "--leave-one-out")
    visits = {
        method: [
            each["sites"] for each in load_json(tmp_path / f"runs/{method}-seed0/results.json")["rounds"]
        ]
        for method in ("incremental", "cyclic")
    }
    assert visits == {"incremental": [["site-1"], ["site-2"]], "cyclic": [["site-1", "site-2"]] * 4}
    sizes = [
        int(load_csv(tmp_path / f"runs/{method}-seed0/sites/site-1/ledger.csv")[2]["bytes"])
        for method in ("fedprox", "fedbn", "fedper")
    ]
    assert sizes == sorted(set(sizes), reverse=True)
    assert list(load_json(tmp_path / "left-out/site-1-seed0/others/results.json")["sites"]) == ["site-2"]
    assert rows["Left out, then personalised", "site-1"]["lv_dice"]
