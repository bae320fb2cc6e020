"""``nucseg demo``."""

import time
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from nucseg.cli import options as common
from nucseg.cli.console import print_line, print_table

_FIELD_COUNT = 3
_PIXEL_SIZE = 0.5


def run_demo(
    out: Annotated[Path, Option("--out", "-o", metavar="DIR", help="The directory for the images.")] = Path("demo"),
    overwrite: common.Overwrite = False,
) -> None:
    """Segment a simulated and a real image, with and without training.

    Writes overlays, and sample images with their truth and boxes on which to try the other commands.
    """
    import tempfile

    import skimage.data
    import tifffile

    import nucseg
    from nucseg import io
    from nucseg.simulation import boxes_from_labels

    fields = [nucseg.simulate(overlap=0.15, seed=seed) for seed in range(_FIELD_COUNT)]
    boxes = boxes_from_labels(fields[0][1])
    tissue = skimage.data.immunohistochemistry()
    calibration = io.Calibration(_PIXEL_SIZE, _PIXEL_SIZE)
    model = nucseg.train(fields[0][0], boxes, pixel_size=_PIXEL_SIZE)
    tissue_model = nucseg.train(tissue)

    # The simulated field is not the one that the boxes are on.
    samples = {"simulated": (*fields[1], model), "immunohistochemistry": (tissue, None, tissue_model)}
    rows = [["image, method", "nuclei", "true", "F1", "ms"]]
    overlays = {}
    for name, (image, truth, sample_model) in samples.items():
        methods: dict[str, dict[str, Any]] = {
            "auto": {},
            "convex": {"method": "convex"},
            "trained": {"model": sample_model},
        }
        for method, options in methods.items():
            nucseg.segment(image, **options)  # The first call also loads the method.
            start = time.perf_counter()
            labels = nucseg.segment(image, **options)
            elapsed = f"{1000 * (time.perf_counter() - start):.0f}"
            scores = ["", ""]
            if truth is not None:
                scores = [str(truth.max()), f"{nucseg.evaluate(truth, labels, distances=False)['f1']:.2f}"]
            rows.append([f"{name}, {method}", str(labels.max()), *scores, elapsed])
            overlays[f"{name}_{method}_overlay.png"] = image, labels

    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        for name in ("images", "labels"):
            (directory / name).mkdir()
        for number, (image, truth) in enumerate(fields, 1):
            tifffile.imwrite(directory / f"images/field{number}.tif", image, **io.get_calibration_tags(calibration))
            io.write_labels(directory / f"labels/field{number}.tif", truth, calibration)
        io.write_boxes(directory / "boxes.csv", {directory / "images/field1.tif": boxes})
        (directory / "immunohistochemistry.png").write_bytes(io.encode_png(tissue))
        for name, (image, labels) in overlays.items():
            io.write_overlay(directory / name, image, labels)
        _copy_files(directory, out, overwrite)

    print_table(rows)
    print()
    print_line(f"Overlays: {out / '*_overlay.png'}")
    print_line(f"Next: nucseg segment {out / 'images'} --out results --report")


def _copy_files(directory: Path, out: Path, overwrite: bool) -> None:
    """Copy `directory` to `out`. Files that already have the same content are not rewritten."""
    from nucseg.core.atomic import write_atomically

    files = {out / path.relative_to(directory): path.read_bytes() for path in sorted(directory.rglob("*.*"))}
    new = [path for path, content in files.items() if not (path.is_file() and path.read_bytes() == content)]
    common.check_replaceable(new, overwrite)
    for path in new:
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as partial:
            partial.write_bytes(files[path])
