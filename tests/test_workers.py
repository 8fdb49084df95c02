"""Work that is spread over processes gives what one process would, and leaves none behind."""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
import torch

from fedlv.data.checks import require_sound
from fedlv.data.phantoms import save_nifti
from fedlv.data.site import open_site
from fedlv.errors import UserError
from fedlv.prediction import Predictor, predict
from fedlv.segmentation.probabilities import Hardware, choose_hardware
from fedlv.workers import in_a_copy, in_order, workers_for
from support import fedlv, load_csv, wait_until


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert workers_for(9) == 3


def test_outcomes_come_in_order_from_other_processes():
    outcomes = list(in_order(lambda number: (number, os.getpid()), range(20), 3))
    assert [number for number, _ in outcomes] == list(range(20))
    assert os.getpid() not in {pid for _, pid in outcomes}


def test_one_item_or_one_core_takes_no_workers(two_cores, monkeypatch):
    assert workers_for(1) == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert workers_for(9) == 1


def test_a_process_that_has_started_cuda_is_never_copied(two_cores, monkeypatch):
    assert in_a_copy(os.getpid) != os.getpid()
    monkeypatch.setattr("torch.cuda.is_initialized", lambda: True)
    assert workers_for(9) == 1 and in_a_copy(os.getpid) == os.getpid()


@pytest.mark.parametrize(("free_gigabytes", "workers"), [(3.5, 2), (80, 3)])
def test_a_gpu_gets_the_workers_that_fit_and_is_first_used_in_them(
    demo, heart, tmp_path, two_cores, monkeypatch, free_gigabytes, workers
):
    parent, counts = os.getpid(), []

    def choose_a_gpu(_):
        assert os.getpid() != parent
        return torch.device("cuda", 1)

    def refuse_the_move(network, device):
        assert os.getpid() != parent
        raise UserError(str(device))

    def counted(work, items, count):
        counts.append(count)
        return in_order(work, items, count)

    monkeypatch.setattr("torch.backends.cuda.is_built", lambda: True)
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda gpu: (int(free_gigabytes * 2**30), 0))
    monkeypatch.setattr("fedlv.segmentation.probabilities.choose_device", choose_a_gpu)
    monkeypatch.setattr("fedlv.prediction.batch.in_order", counted)
    predictor, scans = Predictor(demo / "global"), [tmp_path / f"{frame}.nii" for frame in range(4)]
    monkeypatch.setattr("torch.nn.Module.to", refuse_the_move)
    for frame, path in enumerate(scans):
        save_nifti(heart[0].voxels[frame], heart[0].spacing, path)
    rows = predict(predictor, scans, tmp_path / "out")
    assert {row.flags for row in rows} == {("unreadable: cuda:1",)} and counts == [workers]


def test_a_gpu_from_which_copies_are_shut_out_is_still_found(monkeypatch):
    parent = os.getpid()
    monkeypatch.setattr("torch.backends.cuda.is_built", lambda: True)
    monkeypatch.setattr("torch.cuda._is_in_bad_fork", lambda: os.getpid() != parent)
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda gpu: (0, 0))
    monkeypatch.setattr(
        "fedlv.segmentation.probabilities.choose_device",
        lambda _: torch.device("cuda" if os.getpid() == parent else "cpu"),
    )
    assert choose_hardware("auto") == Hardware(torch.device("cuda"), most_workers=1)


def test_a_killed_worker_is_an_error_with_a_remedy():
    with pytest.raises(UserError, match="OMP_NUM_THREADS=1"):
        list(in_order(lambda _: os.kill(os.getpid(), signal.SIGKILL), range(4), 2))


def test_workers_end_with_a_parent_that_is_killed():
    script = "import time; from fedlv.workers import in_order; list(in_order(time.sleep, [60, 60], 2))"
    parent = psutil.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL)
    workers = wait_until(lambda: len(found := parent.children()) == 2 and found)
    parent.kill()
    parent.wait()
    wait_until(lambda: not any(each.is_running() and each.status() != "zombie" for each in workers), 20)


def test_a_batch_is_the_same_from_workers_with_a_repeat_a_namesake_and_a_bad_file(
    demo, heart, tmp_path, monkeypatch
):
    scans = [tmp_path / name for name in ("a/heart.nii.gz", "b/heart.nii.gz", "bad.nii.gz", "a/heart.nii.gz")]
    for frame, path in zip((0, 4), scans, strict=False):
        save_nifti(heart[0].voxels[frame], heart[0].spacing, path)
    scans[2].write_text("no image")
    written = []
    for threads in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        predict(demo / "global", scans, out := tmp_path / threads)
        files = (path for path in out.rglob("*") if path.suffix in (".gz", ".png", ".js", ".csv"))
        written.append({path.relative_to(out): path.read_bytes() for path in files})
    assert written[0] == written[1]
    rows = load_csv(out / "measurements.csv")
    assert [row["mask_file"] for row in rows] == ["heart_seg.nii.gz", "heart-2_seg.nii.gz", ""]


def test_sites_that_are_checked_side_by_side_are_still_compared(small_federation, tmp_path, two_cores):
    first = min(small_federation.iterdir())
    with pytest.raises(UserError, match="at another site"):
        require_sound(open_site(first), open_site(shutil.copytree(first, tmp_path / "copy")))


@pytest.mark.slow
def test_an_evaluation_is_the_same_from_workers(demo, small_federation, tmp_path):
    for threads in "12":
        arguments = [demo / "global", min(small_federation.iterdir()), "--out", tmp_path / threads]
        fedlv("evaluate", *arguments, env=os.environ | {"OMP_NUM_THREADS": threads})
    assert load_csv(tmp_path / "1/scores.csv") == load_csv(tmp_path / "2/scores.csv")
