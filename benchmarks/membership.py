"""Whether what a study shares tells who trained it: the AUC of three tests, where 0.5 is a coin's.

  detail    One patient's scans, with other hospitals' as a reference: the fine detail of the histograms.
  informed  Also every other patient of the study, though not who trained: a likelihood ratio on quantiles.
  weights   How well the global model fits a patient's labels, against their hospital's other patients.

One study fixes an AUC only to about 0.04, so the histograms are also tested over random splits.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage, stats

from fedlv.data.site import open_site
from fedlv.files import read_json
from fedlv.histogram import coarse, from_bands, in_bands, quantiles_of
from fedlv.hospital.dataset import training_histogram
from fedlv.hospital.evaluation import score_beat
from fedlv.learning.package import Model
from fedlv.segmentation.segmenter import Segmenter
from fedlv.settings import Settings


def detail_scores(shared, candidates, reference):
    def detail(histograms):
        return histograms - ndimage.gaussian_filter1d(histograms, 3, axis=-1)

    mean, spread = detail(reference).mean(axis=0), detail(reference).std(axis=0) + 1e-9
    target, *each = (detail(np.array([shared, *candidates])) - mean) / spread
    return np.corrcoef(target, each)[0, 1:]


def informed_scores(shared, hospitals, share, *, exact=False):
    """Each of the `hospitals`' patients trained with the chance `share`. The test knows the pipeline."""
    levels, count = (
        np.flatnonzero(np.diff(shared)) if exact else quantiles_of(shared),
        share * sum(map(len, hospitals)),
    )
    below = [np.cumsum(each, axis=1)[:, levels] for each in hospitals]
    own = np.concatenate([each - each.mean(axis=0) for each in below]) / count
    pipeline = masked_sum if exact else summary_of
    expected = np.cumsum(pipeline([each.mean(axis=0) for each in hospitals], list(map(len, hospitals))))
    rounding = np.diag(np.array(shared)[levels] ** 2 / (6 * len(hospitals) if exact else 6))
    covariance = own.T @ own * share * (1 - share) + rounding
    return own @ np.linalg.solve(covariance, np.cumsum(shared)[levels] - expected[levels])


def summary_of(means, counts):
    """What a masked study makes of its sites' mean histograms or, of one, what a plain study sends."""
    if len(means) == 1:
        return coarse(means[0])
    return coarse(masked_sum(means, counts))


def masked_sum(means, counts):
    """What the server has before it takes the quantiles."""
    return from_bands(np.average([in_bands(np.array(coarse(each))) for each in means], 0, counts))


def auc(scores, trained):
    scores, trained = np.asarray(scores), np.asarray(trained)
    return stats.mannwhitneyu(scores[trained], scores[~trained]).statistic / trained.sum() / (~trained).sum()


def histogram_tests(histograms, trained, of_all, of_site):
    """`histograms` and `trained` have an array for each site, with a row for each subject."""
    others = {
        site: np.concatenate([each for name, each in histograms.items() if name != site])
        for site in histograms
    }
    everyone, found = np.concatenate(list(trained.values())), {}
    for title, shared in (("global", dict.fromkeys(histograms, of_all)), ("site", of_site)):
        if shared:
            scores = [
                stats.zscore(detail_scores(shared[site], histograms[site], others[site]))
                for site in histograms
            ]
            found[f"{title}, detail"] = auc(np.concatenate(scores), everyone)
    found["global, informed"] = auc(informed_scores(of_all, list(histograms.values()), 0.5), everyone)
    if of_site:
        scores = [
            stats.zscore(informed_scores(of_site[site], [histograms[site]], 0.5)) for site in histograms
        ]
        found["site, informed"] = auc(np.concatenate(scores), everyone)
    return found


def over_random_splits(histograms, splits):
    rng, found = np.random.default_rng(0), []
    for _ in range(splits):
        trained = {
            site: rng.permutation(len(each)) < (len(each) + 1) // 2 for site, each in histograms.items()
        }
        means = {site: each[trained[site]].mean(axis=0) for site, each in histograms.items()}
        parts = list(means.values()), [each.sum() for each in trained.values()]
        tests = histogram_tests(
            histograms, trained, summary_of(*parts), {site: coarse(each) for site, each in means.items()}
        )
        on_the_server = informed_scores(masked_sum(*parts), list(histograms.values()), 0.5, exact=True)
        tests["the server's sum, informed"] = auc(on_the_server, np.concatenate(list(trained.values())))
        fine = histogram_tests(histograms, trained, np.average(parts[0], 0, parts[1]), means)
        found.append(
            tests | {f"control: fine {test}": value for test, value in fine.items() if "detail" in test}
        )
    return {test: np.mean([each[test] for each in found]) for test in found[0]}


def fit_of(segmenter, site):
    """Each subject's mean Dice, over their scans and labelled structures."""
    found = {subject: [] for subject in site.subjects}
    for beat in site.reader().beats(site.scans):
        for score in score_beat("global", segmenter, beat, oracle_crop=False)[0]:
            found[score.subject] += [each.dice for each in score.structures.values() if each.dice is not None]
    return [np.mean(each) for each in found.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("sites", type=Path)
    parser.add_argument("--splits", type=int, default=200)
    parser.add_argument("--no-weights", action="store_true")
    given = parser.parse_args()
    results = read_json(given.run / "results.json")
    settings = Settings.from_stored(results["settings"])
    sites, histograms, trained = {name: open_site(given.sites / name) for name in settings.sites}, {}, {}
    for name, site in sites.items():
        scans = {subject: [] for subject in site.subjects}
        for each in site.reader().each(site.scans):
            scans[each.scan.subject].append(each)
        histograms[name] = np.array([training_histogram(each, settings) for each in scans.values()])
        training = read_json(given.run / "sites" / name / "splits.json")["subjects"]["train"]
        trained[name] = np.isin(list(scans), training)
    shared = results["histograms"]
    report = {"this study": histogram_tests(histograms, trained, shared["global"], shared["before"])}
    if not given.no_weights:
        segmenter = Segmenter(Model.load(given.run / "global"), torch.device("cpu"))
        ranks = [stats.rankdata(fit := fit_of(segmenter, site)) / (len(fit) + 1) for site in sites.values()]
        report["this study"]["weights"] = auc(np.concatenate(ranks), np.concatenate(list(trained.values())))
    report["random splits"] = over_random_splits(histograms, given.splits)
    print(
        json.dumps(
            {
                part: {test: round(value, 3) for test, value in found.items()}
                for part, found in report.items()
            },
            indent=1,
        )
    )


if __name__ == "__main__":
    main()
