"""Where the network runs, and at what precision."""

import re
import warnings
from functools import cache

import torch

from fedlv.errors import UserError


def choose_device(wanted: str | None = None, *, turn: int = 0) -> torch.device:
    """`auto` takes the first GPU on which the installed torch really runs, or else the CPU.

    It counts from GPU number `turn`, so that sites which share a machine spread over its GPUs.
    """
    if wanted in (None, "auto"):
        count = _gpu_count()
        gpus = (torch.device("cuda", (turn + index) % count) for index in range(count))
        return next((gpu for gpu in gpus if not _failure_on(gpu)), torch.device("cpu"))
    if not re.fullmatch(r"cpu|cuda(:\d{1,2})?", str(wanted)):
        raise UserError(f"There is no device '{wanted}'. Choose auto, cpu, cuda or cuda:N.")
    device = torch.device(str(wanted))
    if device.type == "cuda" and (failure := _failure_on(device)):
        raise UserError(
            f"The device {wanted} is not available here ({failure}). Set 'device' to auto or cpu."
        )
    return device


def make_current(device: torch.device) -> None:
    """Send this thread's work to `device`. Whatever names no GPU would else take memory on the first."""
    if device.index is not None:
        torch.cuda.set_device(device)


def describe_device(device: torch.device) -> str:
    """The device in words and, for the CPU, why a GPU that is present cannot be used."""
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    if _gpu_count() and (failure := _failure_on(torch.device("cuda", 0))):
        return f"cpu (the installed torch cannot use the GPU: {failure})"
    return "cpu"


def _gpu_count() -> int:
    with warnings.catch_warnings(action="ignore"):  # about old drivers; `describe_device` says it
        return torch.cuda.device_count()


def _failure_on(gpu: torch.device) -> str | None:
    """torch calls a GPU available even if it has no kernels for it, so only running one tells."""
    try:
        with warnings.catch_warnings(action="ignore"):
            _run_a_kernel(gpu)
    except (RuntimeError, AssertionError) as error:  # the latter from a build without CUDA
        return str(error).partition("\n")[0]
    return None


def _run_a_kernel(device: torch.device) -> None:
    ones = torch.ones(1, 1, 2, 2, device=device)
    make_current(device)
    torch.conv2d(ones, ones).item()


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware has it; emulating it would be slower than float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=_has_bfloat16(device))


@cache
def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
