"""What OME-TIFF and OME-Zarr share: OME-XML, and the conventions of slides converted by Bio-Formats."""

import math
import re
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nucseg.core.channels import RGB_NAMES
from nucseg.io.calibration import Calibration, convert_to_micrometres
from nucseg.io.lazy import Box, LazyArray
from nucseg.io.scene import Scene

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_SCREEN_AND_PRINT_DPI = (72, 96, 150, 300, 600)
# "label", "Macro Image", "slide.svs [label image]" or "slide.vsi - overview", but not "tissue overview".
_ASSOCIATED_IMAGE_NAME = re.compile(
    r"(^|[\[(:/]|\s-|\.\w+[\s_])\s*(slide ?)?"
    r"(label|macro|thumbnail|overview|preview|map)([ _]mask)?([ _]image)?[\])]?$",
    re.IGNORECASE,
)
_GENERIC_CHANNEL_NAME = re.compile(r"(c|ch|channel)?[\s\d:_]*|(tl )?bright ?field", re.IGNORECASE)
_MIN_BRIGHTFIELD_LEVEL = 64


class ImageMetadata(NamedTuple):
    name: str
    channels: tuple[str, ...]
    calibration: Calibration


def parse_ome_images(root: Element) -> list[ImageMetadata]:
    """Return the metadata of each image in an OME-XML document."""
    images = []
    for image in root.iterfind("{*}Image"):
        for pixels in image.iterfind("{*}Pixels"):
            names = tuple(item.get("Name") or item.get("Fluor") or "" for item in pixels.iterfind("{*}Channel"))
            x, y, z = (
                convert_to_micrometres(pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "um"))
                for axis in "XYZ"
            )
            if x and any(math.isclose(x, 25400 / dpi, rel_tol=1e-3) for dpi in _SCREEN_AND_PRINT_DPI):
                x = y = None  # Converters copy such a resolution tag into the metadata.
            images.append(ImageMetadata(image.get("Name", ""), names, Calibration(x, y or x, z)))
    return images


def drop_associated_images(scenes: list[Scene]) -> list[Scene]:
    """Drop a slide's label, macro and thumbnail images.

    They are recognized by name or, where a converter only numbered them, as smaller, uncalibrated 8-bit RGB images
    beside a calibrated scan. The second case adds a warning.
    """
    scenes = [scene for scene in scenes if not _ASSOCIATED_IMAGE_NAME.search(scene.name.strip())] or scenes
    scan = max(scenes, key=_get_area, default=None)
    if scan is None or not scan.calibration.pixel_size:
        return scenes

    def is_associated(scene: Scene) -> bool:
        is_rgb = scene.dtype == np.uint8 and scene.pixels.size == 3 * _get_area(scene) and scene.sizes.get("Z", 1) == 1
        return is_rgb and not scene.calibration.pixel_size and 2 * _get_area(scene) <= _get_area(scan)

    warnings = tuple(
        f"the uncalibrated series {scene.name!r} is skipped as the slide's label or macro image"
        for scene in filter(is_associated, scenes)
    )
    return [
        replace(scene, warnings=scene.warnings + warnings) if scene is scan else scene
        for scene in scenes
        if not is_associated(scene)
    ]


def merge_rgb_channels(scene: Scene, coarsest_level: LazyArray) -> Scene:
    """Return `scene` with an S axis instead of C if its three 8-bit channels are the components of an RGB image.

    Channels without names are RGB if the image is bright, as fluorescence is not.
    """
    if scene.sizes.get("C") != 3 or "S" in scene.axes or scene.dtype != np.uint8:
        return scene
    names = [name.strip().lower() for name in scene.channels]
    initials = [name[0] for name in names if name in (*RGB_NAMES, "r", "g", "b")]
    if sorted(initials) == ["b", "g", "r"]:
        order = [initials.index(initial) for initial in "rgb"]
    elif all(map(_GENERIC_CHANNEL_NAME.fullmatch, names)) and _is_bright(coarsest_level, scene.axes):
        order = [0, 1, 2]
    else:
        return scene
    axis = scene.axes.index("C")

    def read_box(box: Box) -> np.ndarray:
        return scene.pixels[*box[:axis], :, *box[axis + 1 :]].take(order[box[axis]], axis)

    pixels = scene.pixels if order == [0, 1, 2] else LazyArray(scene.shape, scene.dtype, read_box, scene.pixels.name)
    return replace(scene, axes=scene.axes.replace("C", "S"), pixels=pixels, channels=())


def _is_bright(pixels: LazyArray, axes: str) -> bool:
    center = tuple(
        slice(max(0, length // 2 - 256), length // 2 + 256) if letter in "CYX" else length // 2
        for letter, length in zip(axes, pixels.shape, strict=True)
    )
    return bool(np.median(pixels[center]) >= _MIN_BRIGHTFIELD_LEVEL)


def _get_area(scene: Scene) -> int:
    return scene.sizes.get("Y", 1) * scene.sizes.get("X", 1)
