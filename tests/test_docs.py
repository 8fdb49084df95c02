"""The manual says what the code does."""

import re

import pytest

from fedlv.launch.bundle import job_names
from fedlv.settings import Settings
from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def table_rows(text):
    return {name: cells.split(" | ") for name, cells in re.findall(r"^\| `(\S+)` \| (.*) \|$", text, re.M)}


def test_every_setting_and_job_is_listed_as_it_is():
    settings, jobs = map(table_rows, (ROOT / "docs/settings.md").read_text().split("## Jobs"))
    assert {name: cells[1] for name, cells in settings.items()} == {
        name: field.description for name, field in Settings.model_fields.items()
    }
    defaults = {name: cells[0].strip("`") for name, cells in settings.items() if cells[0].startswith("`")}
    assert settings.keys() - defaults.keys() == {"study", "sites"}
    assert Settings.parse(defaults, source="settings.md") == Settings()
    assert sorted(jobs) == job_names()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
