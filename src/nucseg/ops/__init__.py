"""The compiled building blocks, for pipelines of your own."""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nucseg.ops.matching import match_bank as match_bank
    from nucseg.ops.matching import match_template as match_template
    from nucseg.ops.registration import register as register
    from nucseg.ops.warping import warp as warp

_HOMES = {
    "chan_vese": "chan_vese",
    "match_bank": "matching",
    "match_template": "matching",
    "register": "registration",
    "warp": "warping",
}
__all__ = sorted(_HOMES)


class _Ops(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing a submodule binds its name here, which would hide a function of the same name.
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return __all__


sys.modules[__name__].__class__ = _Ops
