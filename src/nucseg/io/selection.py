"""Options that determine how a file is read."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from nucseg.core.errors import NucsegError, Parameter

ZMode = Literal["3d", "max", "mean", "planes"]


@dataclass(frozen=True)
class Selection:
    """Options that override a file's metadata. None keeps the stored value.

    Attributes
    ----------
    channel : str or int, optional
        The channel to segment: its name, or its number from 1.
    axes : str, optional
        A letter for each stored axis, from T, Z, C, Y, X and S (colour), such as "ZYX".
    pixel_size, z_step : float, optional
        In micrometres.
    z : {"3d", "max", "mean", "planes"}
        Whether a z-stack is one volume, its maximum or mean projection, or one frame for each plane.
    """

    channel: str | int | None = None
    axes: str | None = None
    pixel_size: float | None = None
    z_step: float | None = None
    z: ZMode = "3d"

    def __post_init__(self) -> None:
        if self.z not in get_args(ZMode):
            raise NucsegError(t"{Parameter('z')} must be one of {', '.join(get_args(ZMode))}, not {self.z!r}")
        for name, size in (("pixel_size", self.pixel_size), ("z_step", self.z_step)):
            if size is not None and not (isinstance(size, int | float) and 0 < size < math.inf):
                raise NucsegError(t"{Parameter(name)} must be a number of micrometres above 0, not {size!r}")
        if self.axes is not None:
            letters = set(self.axes.upper())
            if len(letters) != len(self.axes) or not set("YX") <= letters <= set("TZCYXS"):
                raise NucsegError(
                    t"{Parameter('axes')} takes Y, X and any of T, Z, C and S, each once, not {self.axes!r}"
                )


AS_STORED = Selection()
