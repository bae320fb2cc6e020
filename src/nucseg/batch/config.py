"""The configuration that all inputs of a run share."""

import functools
from dataclasses import dataclass, field
from typing import Any

import nucseg
from nucseg.batch.options import Options
from nucseg.batch.plate import Plate
from nucseg.batch.result import RunEstimates
from nucseg.core.appearance import Appearance
from nucseg.core.errors import NucsegError


@dataclass(frozen=True)
class RunConfig:
    options: Options
    model_digest: str | None = None
    plate: Plate | None = None
    estimates: RunEstimates = field(default_factory=RunEstimates)

    @property
    def model(self) -> Any:
        return self.options.model and _load_verified_model(str(self.options.model), self.model_digest)

    @property
    def appearance(self) -> Appearance | None:
        return self.plate.appearance if self.plate else None


@functools.lru_cache(maxsize=1)
def _load_verified_model(path: str, digest: str) -> nucseg.Model:
    """Load the model once per process, and check that it is still the one that the run started with."""
    model = nucseg.Model.load(path)
    if model.digest != digest:
        raise NucsegError(f"{path} has changed since the run started")
    return model
