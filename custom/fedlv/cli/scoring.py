"""`personalize`."""

from pathlib import Path


def personalize_site(model: Path, site: Path, out: Path, assignments: list[str]) -> None:
    from fedlv.cli.display import show_scores
    from fedlv.hospital.latecomer import personalize
    from fedlv.report.pages import write_reports
    from fedlv.settings import parse_assignments

    results = personalize(model, site, out, parse_assignments(assignments))
    (page,) = write_reports(out)
    show_scores(results)
    if not results["fine_tuning"]["kept_fine_tuned"]:
        print("Fine-tuning did not improve validation, so the site's model keeps the global weights.")
    print(f"Model: {out / 'model'}\nReport: {page}")
