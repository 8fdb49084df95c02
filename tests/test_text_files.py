"""Text files as people save them give the same site as clean ones, or a message with the cause."""

import pytest

from fedlv.data.config import Limits
from fedlv.data.site import open_site
from fedlv.errors import UserError
from layouts import write_acdc, write_mnms, write_nnunet

ANY_TEXT = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "Windows line ends": lambda text: text.replace("\n", "\r\n"),
    "old Mac line ends": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "upper case": str.upper,
}
TABLES = {
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "Excel's sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "a title": lambda text: "Cardiac cohort, export\n,,,\n" + text,
    "empty rows": lambda text: text + ",,,\n , ,,\n",
    "spaces": lambda text: text.replace(",", " , "),
    "quotes": lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
    "another column": lambda text: text.replace("\n", ",comment\n"),
    "backslashes": lambda text: text.replace("/", "\\"),
}
PHASES = {
    spelling: lambda text, spelling=spelling: text.replace(",ED,", f",{spelling},")
    for spelling in ("ED.", "\uff25\uff24", "End-diastolic", "diastole")
}
INFO = {
    "equals": lambda text: text.replace(": ", " = "),
    "a comment": lambda text: text.replace("ED: 1", "ED: 1  # checked"),
    "quotes": lambda text: text.replace("ED: 1", 'ED: "1"'),
}


def meaning(folder):
    site = open_site(folder)
    scans = [(scan.subject.lower(), scan.phase, scan.image, scan.label, scan.frame) for scan in site.scans]
    return scans, site.labels, site.config, site.listing_problems


@pytest.mark.parametrize(
    ("write", "pattern", "habits"),
    [
        (None, "cases.csv", ANY_TEXT | TABLES | PHASES),
        (None, "site.yaml", ANY_TEXT | {"tabs": lambda text: text.replace("  ", "\t")}),
        (
            write_mnms,
            "*.csv",
            ANY_TEXT | TABLES | {"decimals": lambda text: text.replace(",3,1", ",3.0,1.0")},
        ),
        (write_nnunet, "dataset.json", ANY_TEXT),
        (write_acdc, "patient001/Info.cfg", ANY_TEXT | INFO),
    ],
)
def test_a_habit_of_saving_changes_nothing(site, tmp_path, write, pattern, habits):
    folder = write(tmp_path / "other") if write else site
    (path,) = folder.glob(pattern)
    clean, expected = path.read_text(), meaning(folder)
    assert expected[0]
    for name, habit in habits.items():
        path.write_bytes(habit(clean).encode())
        assert meaning(folder) == expected, name


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("site.yaml", b"lables:\n  lv: 1", "Did you mean 'labels'"),
        ("site.yaml", b"labels:\n  lv: 1\n  myo: 2", "myocardium"),
        ("site.yaml", b"labels:\n  lv: 1\n  lv: 2", "twice"),
        ("site.yaml", b"labels:\n  lv:1", "space after each colon"),
        ("site.yaml", b"labels: [", "not valid YAML"),
        ("site.yaml", b"privacy:\n  min_training_subjects: 1", "greater than or equal to 5"),
        ("site.yaml", b"#" * 70_000, "limit"),
        ("site.yml", b"", "Keep one"),
        ("cases.csv", "subject,phase,image,label".encode("utf-16"), "UTF-8"),
        ("cases.csv", b"subject,phase,imgae,label", "Did you mean 'image'"),
        ("cases.csv", b"subject,phase,image,label,splt", "Did you mean 'split'"),
        ("cases.csv", b"subject,phase,image,label,label", "two columns"),
        ("cases.csv", b"", "no header row"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_mistake_is_named(site, name, content, message):
    (site / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        open_site(site)


def test_limits_in_a_misnamed_site_file_still_count(site):
    (site / "site.yaml").unlink()
    (site / "Site.YML").write_text("privacy:\n  min_scored_subjects: 010")
    assert open_site(site).config.privacy.min_scored_subjects == 10


def test_only_limits_that_were_set_compete():
    site, kit = Limits(min_steps_in_update=1, min_scored_subjects=4), Limits(min_scored_subjects=6)
    assert site.stricter(kit) == Limits(min_steps_in_update=1, min_scored_subjects=6)
    assert site.stricter(Limits(min_steps_in_update=3)).min_steps_in_update == 3


def test_one_subject_in_two_spellings_is_one_subject(site):
    table = site / "cases.csv"
    table.write_text(table.read_text().replace("phantom0001,ES", "PHANTOM0001,es"))
    assert len(open_site(site).subjects) == 12
