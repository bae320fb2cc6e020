"""Find the mask of each input."""

from pathlib import Path

from nucseg import io
from nucseg.batch.names import fold_name, index_by_image_name
from nucseg.batch.options import PathLike
from nucseg.core.errors import NucsegError

_MASK_SUFFIXES = ("_mask", "_roi", "_rois", "_region")


class MaskIndex:
    """No mask, one file for all inputs, or a directory with a file for each."""

    def __init__(self, location: PathLike | None) -> None:
        self._path = path = None if location is None else Path(location)
        self._index = None
        if path is not None and not path.exists():
            raise NucsegError(f"{path}: no such mask file or directory")
        if path is not None and path.is_dir() and path.suffix.lower() != ".zarr":
            files = [file for file in sorted(path.rglob("*")) if file.is_file() and not file.name.startswith(".")]
            self._index = index_by_image_name(path, _MASK_SUFFIXES, files)

    def find_mask(self, source: Path, name: str) -> Path | None:
        """Return the mask of the input at `source`, whose outputs are called `name`."""
        if self._index is None:
            return self._path
        keys = map(fold_name, (name, io.get_image_stem(source), name.rpartition("/")[2]))
        candidates = next(filter(None, map(self._index.get, keys)), [])
        masks = [mask for mask in candidates if not (source.exists() and mask.samefile(source))]
        if not masks:
            raise NucsegError(f"{self._path} has no mask named {name}.* or {name}_mask.*")
        if len(masks) > 1:
            raise NucsegError(f"both {masks[0].name} and {masks[1].name} in {self._path} could be its mask")
        return masks[0]
