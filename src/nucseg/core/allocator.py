"""Let successive images reuse memory."""

from functools import cache

import numpy as np

_BLOCK_SIZE = 31 << 20  # glibc adapts to blocks of up to 32 MiB


@cache
def raise_trim_threshold() -> None:
    """Allocate and free one large block, without touching it.

    glibc returns free memory to the system once there is twice as much as the largest block that was ever freed
    (see mallopt(3)). A segmentation frees many smaller arrays, so each image would fault all its pages in again.
    """
    np.empty(_BLOCK_SIZE, np.uint8)
