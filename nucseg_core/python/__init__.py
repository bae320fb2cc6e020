"""Compiled kernels. ``from nucseg_core import bregman`` gives the build that suits this processor.

Kernels only loop: callers validate, convert and allocate. Set ``NUCSEG_KERNELS`` to ``baseline`` or ``avx2``
before the first import to force a build.
"""

import importlib
import importlib.util
import os
from typing import Any

VARIANTS: tuple[str, ...] = (
    ("baseline", "avx2") if importlib.import_module("nucseg_core._cpu").has_avx2() else ("baseline",)
)
VARIANT: str = os.environ.get("NUCSEG_KERNELS") or VARIANTS[-1]
if VARIANT not in VARIANTS:
    raise ImportError(f"NUCSEG_KERNELS is {VARIANT!r}, but this processor runs only: {', '.join(VARIANTS)}")


def load(kernel: str, variant: str = VARIANT) -> Any:
    """One build of one kernel module."""
    return importlib.import_module(f"nucseg_core._{kernel}_{variant}")


def __getattr__(kernel: str) -> Any:
    if importlib.util.find_spec(f"nucseg_core._{kernel}_{VARIANT}") is None:
        raise AttributeError(f"nucseg_core has no kernel module {kernel!r}")
    globals()[kernel] = load(kernel)
    return globals()[kernel]
