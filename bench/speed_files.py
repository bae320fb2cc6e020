"""Reading and writing files, against the calls that a scikit-image user would make."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from skimage import measure, segmentation
from timing import Row, measure_time

import nucseg
from nucseg import io


def format_contours_as_geojson(labels: np.ndarray) -> str:
    features = []
    for region in measure.regionprops(labels):
        rings = measure.find_contours(np.pad(region.image, 1), 0.5)
        coordinates = [(ring + region.bbox[:2])[:, ::-1].tolist() for ring in rings]
        features.append({"type": "Feature", "geometry": {"type": "Polygon", "coordinates": coordinates}})
    return json.dumps(features)


def measure_rows(data_directory: Path) -> Iterator[Row]:
    png = sorted((data_directory / "u2os" / "images").glob("*.png"))[0]
    image, labels = nucseg.simulate((2048, 2048), coverage=0.3)
    table = nucseg.measure(labels, image)
    count_text = f"{labels.max()} nuclei"
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        plain, tiled, output_path = directory / "plain.tif", directory / "tiled.tif", directory / "out"
        tifffile.imwrite(plain, image)
        tifffile.imwrite(tiled, image, tile=(256, 256), compression="zlib")

        def write_marked_boundaries() -> None:
            overlay = segmentation.mark_boundaries(image / image.max(), labels)
            Image.fromarray((overlay * 255).astype(np.uint8)).save(output_path, "PNG")

        pairs = [
            ("Read a u2os PNG", lambda: io.read_image(png), "Pillow", lambda: np.asarray(Image.open(png))),
            ("Read a 2048 px TIFF", lambda: io.read_image(plain), "tifffile", lambda: tifffile.imread(plain)),
            ("Read a tiled 2048 px TIFF", lambda: io.read_image(tiled), "tifffile", lambda: tifffile.imread(tiled)),
            (
                f"Write labels, {count_text}",
                lambda: io.write_labels(output_path, labels),
                "tifffile, zlib",
                lambda: tifffile.imwrite(output_path, labels, compression="zlib"),
            ),
            (
                f"Write the table, {count_text}",
                lambda: io.write_table(output_path, table),
                "numpy.savetxt",
                lambda: np.savetxt(output_path, np.column_stack(list(table.values())), "%.7g", ","),
            ),
            (
                f"Write GeoJSON, {count_text}",
                lambda: io.write_geojson(output_path, labels),
                "find_contours, json",
                lambda: output_path.write_text(format_contours_as_geojson(labels)),
            ),
            (
                f"Write an overlay, {count_text}",
                lambda: io.write_overlay(output_path, image, labels),
                "mark_boundaries, Pillow",
                write_marked_boundaries,
            ),
        ]
        for task, function, peer, peer_function in pairs:
            yield Row(task, measure_time(function), peer, measure_time(peer_function, 3))
