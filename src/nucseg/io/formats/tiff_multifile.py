"""Images that span several TIFF files. Each is read from its first file, so that it is counted once."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import tifffile

from nucseg.core.errors import NucsegError
from nucseg.io.lazy import Box, LazyArray
from nucseg.io.scene import PartialImageError, Scene

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_MIN_IFD_BYTES = 64


def resolve_ome_xml(xml: str, path: Path) -> tuple[Element, str | None]:
    """Return the OME-XML of the images whose first file is `path`: parsed, and as text if it differs from `xml`.

    Each file of a set describes the complete set, or names the file that does. Given that description, tifffile would
    open all files of a plate for each one.
    """
    from xml.etree import ElementTree

    try:
        root = ElementTree.fromstring(xml)
    except ElementTree.ParseError:
        if "FileName" in xml:
            raise
        return ElementTree.Element("OME"), None
    own_uuid, reference = root.get("UUID"), root.find("{*}BinaryOnly")
    if reference is not None:
        master = _require_file(path, reference.get("MetadataFile", ""))
        text = master.read_bytes() if master.suffix.lower() in (".ome", ".xml") else tifffile.tiffcomment(master)
        root = ElementTree.fromstring(text or "")
        root.attrib = {"UUID": own_uuid} if own_uuid else {}
    images = root.findall("{*}Image")

    def is_own_file(part: Element) -> bool:
        return part.text == own_uuid or part.get("FileName", path.name) == path.name

    parts = root.findall("{*}Image/{*}Pixels/{*}TiffData/{*}UUID")
    if is_renamed := bool(parts) and not any(map(is_own_file, parts)):
        if len({part.text for part in parts}) > 1:
            raise NucsegError(f"{path.name}: its metadata describes a set of files with other names: restore its name")
        root.set("UUID", own_uuid := parts[0].text or "")
    first_files = []
    for image in images:
        first = image.find("{*}Pixels/{*}TiffData/{*}UUID")
        if first is not None and not is_own_file(first):
            first_files.append(first.attrib["FileName"])
            root.remove(image)
    if first_files and len(first_files) == len(images):
        owners = (image for image in images if any(map(is_own_file, image.iterfind(".//{*}UUID"))))
        raise PartialImageError(path, _require_file(path, first_files[images.index(next(owners, images[0]))]))
    names = {part.attrib["FileName"] for part in root.iterfind(".//{*}TiffData/{*}UUID") if not is_own_file(part)}
    _check_plane_count(root, sum(_require_file(path, name).stat().st_size for name in (path.name, *sorted(names))))
    is_changed = is_renamed or first_files or reference is not None
    return root, ElementTree.tostring(root, "unicode") if is_changed else None


def _require_file(path: Path, name: str) -> Path:
    if not (sibling := path.parent / name).is_file():
        raise NucsegError(f"{path.name}: the file {name} of its OME-TIFF set is missing")
    return sibling


def _check_plane_count(root: Element, byte_count: int) -> None:
    """Raise before tifffile allocates a list of more planes than `byte_count` bytes can hold."""
    total = 0
    for pixels in root.iterfind("{*}Image/{*}Pixels"):
        if counts := [int(item.get("PlaneCount", item.get("NumPlanes", 1))) for item in pixels.iterfind("{*}TiffData")]:
            samples = max((int(item.get("SamplesPerPixel", 1)) for item in pixels.iterfind("{*}Channel")), default=1)
            total += max(math.prod(int(pixels.get(f"Size{axis}", 1)) for axis in "ZCT") // max(samples, 1), *counts)
    if total * _MIN_IFD_BYTES > byte_count:
        raise ValueError(f"{byte_count:,} bytes cannot hold the {total:,} planes that it declares")


def restrict_to_own_position(metadata: dict[str, Any]) -> None:
    """Prevent tifffile from opening an entire Micro-Manager plate for a file that holds one complete position."""
    summary, index_map = metadata["Summary"], metadata["IndexMap"]
    planes = math.prod(int(summary.get(key, 1)) for key in ("Channels", "Slices", "Frames"))
    if len(index_map) == planes and len(np.unique(index_map[:, 3])) == 1:
        summary["Prefix"] = "/"  # tifffile searches for other files only if the file name has this prefix.


def select_own_scenes(scene: Scene, series: Any, path: Path) -> Iterator[Scene]:
    """Yield `scene` with its companion files, or each of its stage positions whose first file is `path`."""
    if series.kind not in ("ome", "mmstack", "ndtiff"):
        yield scene
        return
    own_file = series.parent.filehandle.path
    files = np.array([None if page is None else page.parent.filehandle.path for page in series], object)
    if series.kind == "ome" and not all(files):
        raise ValueError(f"it holds {np.count_nonzero(files)} of its {len(files)} planes")
    axis = -1 if series.kind == "ome" else scene.axes.find("R")
    positions = [files] if axis < 0 else np.moveaxis(files.reshape(scene.shape[: scene.axes.index("Y")]), axis, 0)
    members = [list(dict.fromkeys(filter(None, np.ravel(position)))) for position in positions]
    own = [index for index, group in enumerate(members) if group and (series.kind == "ome" or group[0] == own_file)]
    if not own:
        raise PartialImageError(path, Path(next(group[0] for group in members if own_file in group)))
    for index in own:
        complete = replace(scene, companions=tuple(Path(file) for file in members[index] if file != own_file))
        yield complete if axis < 0 else _select_position(complete, axis, index)


def _select_position(scene: Scene, axis: int, index: int) -> Scene:
    def read_box(box: Box) -> np.ndarray:
        return scene.pixels[(*box[:axis], index, *box[axis:])]

    pixels = LazyArray(scene.shape[:axis] + scene.shape[axis + 1 :], scene.dtype, read_box, scene.pixels.name)
    return replace(scene, name=f"position {index + 1}", axes=scene.axes.replace("R", ""), pixels=pixels)
