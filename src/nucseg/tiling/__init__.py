"""Segment an image or volume of any size tile by tile, with the result that the whole image would give.

`sample` estimates the appearance once, `plan` lays out the tiles, `tile` segments the part of one in `tissue_mask`,
`merging` assigns the nuclei on seams and numbers them all, and `tasks` runs the steps on threads or on Dask.
"""

from nucseg.tiling.plan import is_large
from nucseg.tiling.tasks import connect, run_tasks

__all__ = ["connect", "is_large", "run_tasks"]
