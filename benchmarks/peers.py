"""Which peers this machine has, and which of them can run a workload."""

import contextlib
from importlib import metadata

import torch

import peers_flash
import peers_flashinfer
import peers_pytorch
from contender import Peer
from workloads import Workload

_PACKAGES = {"flash3": "flash-attn-3", "flash4": "flash-attn-4", "flashinfer": "flashinfer-python"}


def find_installed() -> dict[str, str | None]:
    """Returns their versions, or None for those that come with PyTorch."""
    # On ROCm, "flash2" is whichever kernel PyTorch has behind its FlashAttention backend.
    installed: dict[str, str | None] = dict.fromkeys(("flash2", "efficient", "flex"))
    if torch.version.hip:
        return installed
    for name, package in _PACKAGES.items():
        with contextlib.suppress(metadata.PackageNotFoundError):
            installed[name] = metadata.version(package)
    return installed | {"cudnn": None}


def available(workload: Workload) -> dict[str, Peer]:
    modules = (peers_flash, peers_flashinfer, peers_pytorch)
    return {name: peer for module in modules for name, peer in module.available(workload).items()}
