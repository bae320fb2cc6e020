"""Read and write label images."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nucseg.core.atomic import write_atomically
from nucseg.core.errors import NucsegError
from nucseg.io.calibration import UNCALIBRATED, Calibration
from nucseg.io.framing import Frame, get_single_frame
from nucseg.io.opening import ImageFile, open_image

_STRIP_BYTES = 2**18
_CLASSIC_TIFF_BYTES = 2**32 - 2**25


def validate_labels(labels: ArrayLike) -> np.ndarray:
    """Return `labels` as an array, or raise unless it holds integers from 0 to 2**31 - 1."""
    array = np.asarray(labels)
    if array.dtype.kind not in "bui" or array.ndim not in (2, 3) or array.size == 0:
        raise NucsegError(f"labels must be a 2D or 3D array of integers, not {array.dtype} of shape {array.shape}")
    if (array.dtype.kind == "i" and array.min() < 0) or (
        not np.can_cast(array.dtype, np.int32) and array.max() >= 2**31
    ):
        raise NucsegError(f"labels must be from 0 to {2**31 - 1}, not {array.min()} to {array.max()}")
    return array


def compress_labels(labels: np.ndarray) -> bytes:
    """Compress an array to a zlib stream. On labels, zlib-ng takes an eighth of the time of tifffile's Deflate."""
    import imagecodecs

    return bytes(imagecodecs.zlibng_encode(labels.tobytes(), level=1))


def write_labels(path: str | os.PathLike[str], labels: ArrayLike, calibration: Calibration = UNCALIBRATED) -> None:
    """Write 2D or 3D labels as a compressed ImageJ TIFF: 16-bit, or 32-bit for ids above 65,535."""
    array = validate_labels(labels)
    layout = {"images": len(array), "slices": len(array)} if array.ndim == 3 else {}
    write_label_planes(path, [array], array.shape, int(array.max()), calibration, layout, array.nbytes // 4)


def write_label_planes(
    path: str | os.PathLike[str],
    arrays: Iterable[np.ndarray],
    shape: tuple[int, ...],
    max_id: int,
    calibration: Calibration,
    layout: Mapping[str, object],
    max_bytes: int,
) -> None:
    """Write the planes of `arrays` in turn. `layout` has ImageJ's fields, and `max_bytes` bounds the file's size."""
    import tifffile

    dtype = np.dtype(np.uint16 if max_id < 2**16 else np.uint32)
    rows = max(1, _STRIP_BYTES // (shape[-1] * dtype.itemsize))
    strips = (
        compress_labels(np.ascontiguousarray(plane[top : top + rows], dtype))
        for array in arrays
        for plane in array.reshape(-1, *shape[-2:])
        for top in range(0, len(plane), rows)
    )
    # tifffile's ImageJ mode refuses 32-bit integers, which ImageJ itself reads.
    step = layout and (calibration.z if calibration.pixel_size else calibration.z_ratio)
    fields = {"ImageJ": "1.11a", **layout, "spacing": step, "unit": calibration.pixel_size and "micron"}
    fields |= {"min": "0.0", "max": f"{max(max_id, 1)}.0"}
    with write_atomically(path) as partial:
        tifffile.imwrite(
            partial,
            strips,
            shape=shape,
            dtype=dtype,
            bigtiff=max_bytes > _CLASSIC_TIFF_BYTES,
            photometric="minisblack",
            compression="zlib",
            rowsperstrip=rows,
            description="".join(f"{key}={value}\n" for key, value in fields.items() if value),
            metadata=None,
            software="nucseg",
            resolution=(1 / calibration.x, 1 / calibration.y) if calibration.x and calibration.y else None,
            resolutionunit="none",
        )


def get_calibration_tags(calibration: Calibration) -> dict[str, Any]:
    """Return keywords for tifffile's writer that state the pixel size in the standard tags."""
    if not (calibration.x and calibration.y):
        return {}
    return {"resolution": (1e4 / calibration.x, 1e4 / calibration.y), "resolutionunit": "centimeter"}


def to_labels(file: ImageFile) -> ImageFile:
    """Interpret `file` as a label image or mask: its palette is ignored and its untagged axis is z."""
    scenes = tuple(
        replace(scene, palette=None, axes="ZYX" if scene.axes == "QYX" else scene.axes) for scene in file.scenes
    )
    return replace(file, scenes=scenes)


def read_labels(path: str | os.PathLike[str]) -> np.ndarray:
    """Read a 2D or 3D label image as integers. In an RGB image black is 0, and each other colour is one id."""
    with open_image(path) as file:
        return select_frame_labels(get_single_frame(to_labels(file)))


def select_frame_labels(frame: Frame) -> np.ndarray:
    """Read the labels of a frame of `to_labels`."""
    name, values = frame.channels.name, frame.pixels[...]
    if values.dtype.kind == "f":
        if not (np.isfinite(values).all() and np.array_equal(values, np.rint(values))):
            raise NucsegError(f"{name}: this is not a label image: its values are not integers")
        values = values.astype(np.int64)
    if values.dtype.kind == "i" and values.min() < 0:
        raise NucsegError(f"{name}: this is not a label image: it has negative values")
    if frame.is_rgb:
        codes = values.astype(np.int64) @ np.array([2**32, 2**16, 1])
        return np.searchsorted(np.union1d(codes, [0]), codes).astype(np.int32)
    return values.astype(np.uint8) if values.dtype == bool else values
