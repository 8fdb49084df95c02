"""The editor, in Chromium and Firefox, against the real command."""

# ruff: noqa: F811  (fixtures are imported)
import numpy as np
import pytest
from selenium.webdriver import Keys

from browsers import PROGRAMS, Editor, browser, editor_server
from fedlv.prediction import remeasure
from fedlv.prediction.results_store import connect
from fedlv.prediction.revision import with_options
from results_folders import ML, ODD_NAME, cavity_ml, cohort, history, labels_of, no_pictures, out, rows_of  # noqa: F401
from support import voxels, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value for VR")


@pytest.fixture(scope="module", params=PROGRAMS)
def driver(request):
    with browser(request.param) as started:
        yield started


def on_the_right(editor, name):
    """The point of a contour that lies furthest along the rows."""
    return np.array(max(editor.run(f"ringsAt().{name}[0]")))


def present(out, stem="export"):
    return history(out, stem)[1][-1]


def test_a_reader_corrects_a_study_and_the_numbers_are_those_of_the_saved_mask(driver, out, no_pictures):
    own = voxels(out / "export_seg.nii.gz")
    with editor_server(out, "--reader", "R1") as (server, address):
        editor = Editor(driver, address)
        assert editor.text("#name") == ODD_NAME and editor.text("#concerns button")  # the most doubtful
        editor.open("export")
        editor.press(Keys.DOWN * 2 + Keys.LEFT)
        assert editor.text("#place").startswith("Slice 3 of 10 · frame 9")
        editor.click("#lv-ED")
        start = on_the_right(editor, "lv")
        assert editor.drag([start, start - (2, 0), start - (5, 0)]) == "Saved"
        pulled = present(out)
        rows, _, slices, frames = np.nonzero(pulled != own)
        assert {*zip(slices, frames, strict=True)} == {(2, 9)} and rows.min() >= start[0] - 12
        assert {*own[pulled != own]} == {1} and {*pulled[pulled != own]} == {2}  # the wall takes its place
        editor.press("s" + Keys.UP * 2 + "x")
        driver.refresh()
        editor.wait_for_study("export")
        shown = [float(editor.text(f"#{name}")) for name in ("edv_ml", "esv_ml", "mass_g")]
        editor.press("a")

        # A tab takes up another's change when it comes to the front. While it is behind, it changes nothing.
        editor.open("pair")
        first = driver.current_window_handle
        driver.switch_to.new_window("tab")
        second = Editor(driver, address)
        second.open("pair")
        assert second.press("x") == "Saved"
        driver.close()
        driver.switch_to.window(first)
        editor.run("dispatchEvent(new Event('focus'))")  # which a browser with no screen may not send
        wait_until(lambda: "LV dropped" in editor.text("#place"), 20)
        editor.run("await (await load('server')).refresh()")  # by when any earlier one has its answer
        with connect(out) as store, store.writing():
            with_options(store, store.entry(editor.run("state.study.id")), "R2", drop="6:rv:ED")
        assert editor.press("r") == "Last change not saved" and "elsewhere" in editor.text("#message")
        assert editor.press("r") == "Saved"

        # The server is killed while a contour is being dragged.
        editor.press(Keys.DOWN * 3)
        start, saved = on_the_right(editor, "lv"), float(editor.text("#edv_ml"))
        editor.drag([start, start - (4, 0)], release=False)
        server.kill()
        assert editor.release() == "Last change not saved" and "does not answer" in editor.text("#message")
    assert remeasure(out).accepted == 1
    mask, rows = voxels(out / "export_seg.nii.gz"), rows_of(out)
    counts = [np.count_nonzero(mask[..., frame] == value) for frame, value in ((9, 1), (4, 1), (9, 2))]
    assert shown == pytest.approx(np.multiply(counts, [ML, ML, 1.05 * ML]), abs=0.06)
    assert [rows["export"][name] for name in ("ed_frame", "dropped_slices", "accepted_by")] == [
        "9",
        "1:lv:ES",
        "R1",
    ]
    assert (
        np.array_equal(labels_of(out)["export", "ED"], pulled[..., 9])
        and not np.isin(mask[..., 0, 4], (1, 2)).any()
    )
    assert len(history(out, "pair")[0]) == 4 and rows["pair"]["dropped_slices"].count(":") == 6
    assert float(rows["pair"]["edv_ml"]) == pytest.approx(saved, abs=0.06)


def test_every_tool_changes_its_contour_and_can_be_undone(driver, out):
    own = voxels(out / "export_seg.nii.gz")
    with editor_server(out) as (_, address):
        editor = Editor(driver, address)
        editor.open("export")
        editor.press(Keys.DOWN * 3 + "1")
        edge, cavity = on_the_right(editor, "lv"), own[..., 3, 0] == 1
        middle = np.argwhere(cavity).mean(axis=0)

        def undone():
            plane = present(out)[..., 3, 0]
            editor.press("z")
            assert np.array_equal(present(out), own)
            return plane

        editor.press("n")
        editor.drag([edge - (4, 0), edge - (2, 0), edge])
        assert (nudged := undone() == 1)[cavity].all() and 5 < nudged.sum() - cavity.sum() < 60
        editor.press("m")
        editor.drag([middle, np.add(middle, (0, 3))])
        assert np.argwhere(undone() == 1).mean(axis=0) == pytest.approx(np.add(middle, (0, 3)), abs=0.3)
        editor.press("e")
        editor.drag(
            [middle + 8 * np.array([np.cos(turn), np.sin(turn)]) for turn in np.arange(20) * np.pi / 10]
        )
        assert np.count_nonzero(undone() == 1) == pytest.approx(np.pi * 8**2, rel=0.05)
        editor.press(Keys.RIGHT, holding=Keys.SHIFT)
        assert np.array_equal(undone() == 1, np.roll(cavity, 1, axis=0))
        editor.press(".")
        assert np.count_nonzero(undone() == 1) > 1.05 * cavity.sum()
        editor.press("0")
        editor.press(Keys.DOWN, holding=Keys.ALT)
        assert np.array_equal(undone(), own[..., 4, 0])
        editor.press(Keys.DELETE)
        assert not present(out)[..., 3, 0].any()
        editor.press("o")
        assert np.array_equal(present(out), own)
        editor.press("zzy ")
        wait_until(lambda: "frame 2" in editor.text("#place"), 20)
        requested = editor.run("performance.getEntriesByType('resource').map(each => each.name)")
        assert all(name.startswith(address.partition("?")[0]) for name in requested)
    # Ending the editor leaves the files as the store has them.
    mask = voxels(out / "export_seg.nii.gz")
    assert not mask[..., 3, 0].any() and float(rows_of(out)["export"]["edv_ml"]) == cavity_ml(mask[..., 0])


def test_the_page_to_look_at_needs_no_server(driver, out):
    driver.get((out / "review.html").as_uri())
    buttons = driver.find_elements("css selector", "#list button")
    assert [each.text.partition("\n")[0] for each in buttons[:2]] == ["broken.nii", f"{ODD_NAME}.nii.gz"]
    next(each for each in buttons if each.text.startswith("export")).click()
    wait_until(lambda: driver.find_element("id", "moment").text.startswith("frame 2, "), 20)  # it plays
    assert len(driver.find_elements("css selector", "figure canvas")) == 10
