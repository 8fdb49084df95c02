"""Where the network runs, and at what precision."""

import re
from functools import cache

import torch

from fedlv.errors import UserError


def choose_device(wanted: str | None = None) -> torch.device:
    if wanted in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|cuda(:\d{1,2})?", str(wanted)):
        raise UserError(f"There is no device '{wanted}'. Choose auto, cpu, cuda or cuda:N.")
    device = torch.device(str(wanted))
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"The device {wanted} is not available here. Set 'device' to auto or cpu.")
    return device


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware has it; emulating it would be slower than float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=_has_bfloat16(device.type))


@cache
def _has_bfloat16(device_type: str) -> bool:
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
