import re
import shutil

from fedlv.report.pages import write_reports
from support import fedlv, load_json


def test_the_federations_page_needs_only_what_the_server_received(demo, tmp_path):
    shutil.copy(demo / "results.json", tmp_path)
    fedlv("report", tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert page == (demo / "report.html").read_text()
    assert f"{load_json(demo / 'results.json')['overall']['personalized']['lv']['dice']:.3f}" in page
    assert all(words in page for words in ("research use only", "synthetic phantoms", "1-10", "nvflare 2.9"))
    assert [source[:10] for source in re.findall(r'(?:src|href)="([^"]*)', page)] == ["data:image"] * 2


def test_a_name_that_looks_like_html_stays_text_on_a_sites_page(demo, tmp_path):
    site = shutil.copytree(demo / "sites/site-1", tmp_path / "site", ignore=shutil.ignore_patterns("cache"))
    scores = site / "scores.json"
    scores.write_text(scores.read_text().replace("phantom00", "<script>$x^$"))
    (path,) = write_reports(site)
    page = path.read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert page.count("<img") == 6


def test_a_folder_with_no_results_gets_a_message(tmp_path):
    assert "finished run" in fedlv("report", tmp_path, succeeds=False)
