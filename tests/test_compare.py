import pytest

from fedlv.comparison.metrics import paired_difference
from fedlv.comparison.plan import METHODS, plan_runs, seeds_by_method
from fedlv.comparison.tables import write_tables
from fedlv.errors import UserError
from scored import beat
from support import fedlv, load_csv, load_json, sets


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
        "fedavg-both",
    }
    assert [run.settings.seed for run in runs if run.method == "fedavg"] == [0, 1, 2]


def test_the_papers_row_differs_from_each_neighbour_in_one_thing():
    runs = {
        run.method: run.settings.model_dump()
        for run in plan_runs(seeds_by_method("all", 1), "personalized", {})
    }
    differing = {
        name: {key for key, value in runs[name].items() if value != runs["fedavg-both"][key]}
        - {"study", "rounds"}
        for name in ("fedavg-matching", "fedavg-fine-tuning", "personalized")
    }
    assert list(differing.values()) == [{"fine_tune_epochs"}, {"matching"}, {"method"}]
    assert "FedAvg" not in METHODS["personalized"]


def test_an_unknown_method_is_named():
    with pytest.raises(UserError, match="Did you mean 'centralised'"):
        seeds_by_method("centralized", 1)


def test_the_bootstrap_pairs_scans_and_resamples_subjects():
    base = {("a", str(subject), phase): subject / 40 for subject in range(40) for phase in ("ED", "ES")}
    steady, pairs = paired_difference({key: value + 0.01 for key, value in base.items()}, base)
    assert (steady.low, steady.value, steady.high, pairs) == pytest.approx((0.01, 0.01, 0.01, 80))
    # Forty subjects at plus or minus 1 have a standard error of 0.158; eighty scans would have 0.112.
    mixed, _ = paired_difference({key: value + (-1) ** int(key[1]) for key, value in base.items()}, base)
    assert (mixed.low, mixed.high) == pytest.approx((-0.31, 0.31), abs=0.03)


def run(dice, hard_esv):
    """Two sites. Each ESV is 2 ml too large, but for one hard case at the first."""
    easy = [score for subject in "pqr" for score in beat(subject, esv=52, dice=dice, rv=True)]
    return {
        "a": easy + beat("hard", esv=hard_esv, dice=dice, rv=True),
        "b": [score for subject in "pq" for score in beat(subject, esv=52, dice=dice - 0.2)],
    }


def test_a_method_that_finds_nothing_takes_no_figure_from_the_others(tmp_path):
    ours, blind = METHODS["personalized"], METHODS["incremental"]
    scores = {
        method: [{"a": [score for subject in "pqr" for score in beat(subject, edv=edv, esv=edv / 2)]}]
        for method, edv in ((ours, 104), (blind, 0))
    }
    write_tables(scores, tmp_path, passes=20, phantom=True)
    markdown = (tmp_path / "comparison.md").read_text()
    assert f"| {ours} | 2.0 (6 of 6) | 4.0 (3 of 3) | 2.0 (3 of 3) | 0.0 (3 of 3) | 0 |" in markdown
    assert f"| {blind} | missed | missed | missed | missed | 6 |" in markdown


def test_the_tables_compare_methods_on_the_same_subjects(tmp_path):
    ours, fedavg, pooled = (METHODS[name] for name in ("personalized", "fedavg", "centralised"))
    scores = {
        pooled: [run(0.95, 80)],
        fedavg: [run(0.8, 80), run(0.8, 0)],
        ours: [run(0.88, 80), run(0.92, 80)],
    }
    scores[METHODS["fedavg-both"]] = [run(0.85, 80)]
    write_tables(scores, tmp_path, passes=20, phantom=True)
    rows = {(row["method"], row["scope"]): row for row in load_csv(tmp_path / "comparison.csv")}

    def numbers(method, scope, *columns):
        return pytest.approx([float(rows[method, scope][column]) for column in columns])

    assert numbers(ours, "all sites", "lv_dice", "rv_dice") == [(8 * 0.9 + 4 * 0.7) / 12, 0.9]
    assert numbers(ours, "worst site", "lv_dice") == [0.7]
    assert numbers(ours, "a", "percent_of_centralised") == [100 * 0.9 / 0.95]
    assert numbers(pooled, "all sites", "ours_minus_lv_dice_mean", "ours_minus_ef_error_count") == [-0.05, 6]
    # By its own subjects, FedAvg would have gained from missing the hard case in one seed.
    counted = ("ef_error", "ef_error_count", "ef_error_of", "ef_error_missed", "missed_scans")
    assert numbers(fedavg, "a", *counted) == [2, 3, 4, 1, 1]
    assert numbers(ours, "a", *counted) == [2, 3, 4, 0, 0]
    assert numbers(fedavg, "a", "ours_minus_esv_error_mean", "ours_minus_esv_error_count") == [0, 3]
    markdown, page = ((tmp_path / name).read_text() for name in ("comparison.md", "comparison.html"))
    assert f"| {ours} | 2.0 (3 of 4) | 2.0 (2 of 2) | 2.0 |" in markdown
    assert f"| {ours} | 0.900 | not labelled | 0.900 |" in markdown
    assert "| Above FedAvg, Dice points | 1.12 | 8.33 | 13.33 |" in markdown
    for words in ("2.0 (5 of 6)", "-5.00 (-5.00 to -5.00)", "99.63", "data differ", "synthetic phantoms"):
        assert words in markdown
        assert words in page


@pytest.mark.slow
def test_a_comparison_runs_on_nvflare_continues_and_leaves_a_site_out(federation, tmp_path):
    # Enough for the phantoms to be found: a Dice of 0 for every method would prove nothing.
    arguments = (
        "compare",
        federation,
        "--out",
        tmp_path,
        *sets({"rounds": 10, "crop_size": 64, "spacing_mm": 2.4}),
    )
    fedlv(*arguments, "--methods", "centralised")
    first = tmp_path / "runs/centralised-seed0/results.json"
    finished = first.stat().st_mtime_ns
    fedlv(*arguments, "--methods", "centralised,personalized", "--leave-one-out")
    assert first.stat().st_mtime_ns == finished
    rows = {(row["method"], row["scope"]): row for row in load_csv(tmp_path / "comparison.csv")}
    stored = {
        METHODS["centralised"]: first,
        METHODS["personalized"]: tmp_path / "runs/personalized-seed0/results.json",
    }
    for method, results in stored.items():
        dice = load_json(results)["overall"]["personalized"]["lv"]["dice"]
        assert float(rows[method, "all sites"]["lv_dice"]) == pytest.approx(dice)
        assert dice > 0.7
    left_out = tmp_path / "left-out/site-1-seed0"
    assert list(load_json(left_out / "others/results.json")["sites"]) == ["site-2"]
    dice = load_json(left_out / "newcomer/results.json")["overall"]["personalized"]["lv"]["dice"]
    assert float(rows["Left out, then personalised", "site-1"]["lv_dice"]) == pytest.approx(dice)
    assert dice > 0.3
