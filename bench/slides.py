"""Large images and volumes: tiles against whole, time and memory from file to file, and two Dask workers.

python bench/slides.py seams DATA [--method M]
python bench/slides.py blocks DATA [--method M]
python bench/slides.py slide CACHE [--side 40000]
python bench/slides.py volume CACHE [--side 2048] [--method M]
python bench/slides.py dask CACHE [--side 8000]

The simulated inputs are kept in CACHE. A slide of 40,000 pixels takes 2.4 GB there, and its outputs 0.7 GB.
"""

import filecmp
import itertools
import math
import os
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from pages import create_parser, report_table
from timing import ROW_HEADER, Row, call_in_new_process, get_peak_megabytes, time_call

import nucseg
from nucseg import io
from nucseg.core.atomic import write_atomically
from nucseg.core.threads import use_threads
from nucseg.metrics import match
from nucseg.simulation import simulate_organoid
from nucseg.slides import segment_slide
from nucseg.tiling import connect
from nucseg.tiling.tile import SegmentationConfig

MOSAICS = {"u2os": 3, "bbbc039": 4, "monuseg": 2}
TILINGS = ((512, (0, 0)), (1000, (0, 0)), (300, (37, 111)), (777, (37, 111)))
FIELD_SIDE = 2000
ORGANOID_SHAPE, ORGANOID_SPACING, VOLUME_CHUNKS = (64, 256, 256), (1.5, 0.5, 0.5), (32, 128, 128)
OUTPUT_NAMES = ("labels.tif", "nuclei.csv", "nuclei.geojson")


def compare_tiled_with_whole(data_directory: Path, method: str) -> Iterator[list[str]]:
    """Tiled against whole. A nucleus differs if it has no partner at IoU 0.5, and is near a seam within its width."""
    yield ["Mosaic", "Tile", "Offset", "Nuclei", "F1", "F1 at IoU 0.9", "Differing near seams", "Elsewhere"]
    for name, count_per_side in MOSAICS.items():
        images = [
            io.read_image(path) for path in sorted((data_directory / name / "images").iterdir())[: count_per_side**2]
        ]
        mosaic = np.vstack([np.hstack(images[row::count_per_side]) for row in range(count_per_side)])
        options: dict[str, Any] = {"method": method}
        if method == "template":
            examples = io.read_examples(data_directory / name / "boxes.csv")
            options["model"] = nucseg.train(examples.images, examples.boxes)
        for (top, left), tilings in itertools.groupby(TILINGS, lambda tiling: tiling[1]):
            image = mosaic[top:, left:]
            whole = nucseg.detect(image, **options)
            for side, _ in tilings:
                tiled = nucseg.detect(image, tile=side, **options)
                config = SegmentationConfig(nucseg.Settings(method=method), options.get("model"), whole.appearance)
                side = config.make_plan(whole.labels.shape, side).cell_shape[0]
                *matched, ious = match(whole.labels, tiled.labels)
                tables = [nucseg.measure(found.labels) for found in (whole, tiled)]
                differs = np.concatenate([~np.isin(t["id"], ids) for t, ids in zip(tables, matched, strict=True)])
                centres = np.concatenate([np.stack([t["y"], t["x"]], 1) for t in tables])
                nearest = np.rint(centres / side) * side
                inner = (nearest > 0) & (nearest < whole.labels.shape)
                near = (inner & (np.abs(centres - nearest) < whole.appearance.diameter)).any(1)
                yield [
                    *(name, str(side), f"{top}, {left}", str(whole.count)),
                    *(f"{1 - differs.mean():.4f}", f"{2 * np.sum(ious >= 0.9) / len(differs):.4f}"),
                    *(f"{differs[part].sum()} of {part.sum()}" for part in (near, ~near)),
                ]


def compare_blocks_with_whole(data_directory: Path, method: str) -> Iterator[list[str]]:
    yield ["Volume", "Shape", "Blocks", "Nuclei", "F1", "F1 at IoU 0.9"]
    paths = sorted((data_directory / "bbbc050" / "images").iterdir())[-4:]
    embryos = [io.read_image(path, io.Selection(axes="ZYX")) for path in paths]
    common = tuple(map(slice, np.min([embryo.shape for embryo in embryos], 0)))
    volumes = {"Four embryos of bbbc050": (np.block([[e[common] for e in embryos[row::2]] for row in (0, 1)]), 2.19)}
    for anisotropy, shape, diameter in ((1, (150, 150, 150), 14), (3, (64, 240, 240), 20), (8, (28, 280, 280), 20)):
        organoid = simulate_organoid(shape, anisotropy=anisotropy, diameter=diameter)[0]
        volumes[f"Packed organoid, {anisotropy}:1"] = organoid, anisotropy
    for name, (volume, step) in volumes.items():
        options: dict[str, Any] = {"method": method, "spacing": (step, 1, 1)}
        whole, totals = nucseg.detect(volume, **options), []
        side = volume.shape[-1] // 3 + 1
        tiled = nucseg.detect(volume, tile=side, progress=lambda _, total, to=totals: to.append(total), **options)
        ious = match(whole.labels, tiled.labels)[2]
        scores = (f"{2 * np.sum(ious >= limit) / (whole.count + tiled.count):.4f}" for limit in (0.5, 0.9))
        yield [name, format_shape(volume.shape), str(totals[-1]), str(whole.count), *scores]


def format_shape(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape[::-1]))


def simulate_field(seed: int) -> tuple[np.ndarray, np.ndarray]:
    return nucseg.simulate((FIELD_SIDE, FIELD_SIDE), diameter=20, coverage=0.22, overlap=0.1, uneven_light=0, seed=seed)


def write_slide(path: Path, side: int) -> None:
    """A tiled, compressed slide made of five simulated fields, in changing order.

    Nuclei on a field's border are erased, so that no halves meet.
    """
    import imagecodecs

    chunk, count_per_side = FIELD_SIDE // 5, side // FIELD_SIDE
    encoded = []
    for image, truth in map(simulate_field, range(5)):
        table = nucseg.measure(truth)
        on_border = np.isin(truth, table["id"][table["on_border"]])
        image[on_border] = np.random.default_rng(0).choice(image[truth == 0], on_border.sum())
        chunks = image.reshape(5, chunk, 5, chunk).swapaxes(1, 2)
        encoded.append([[imagecodecs.zstd_encode(part.tobytes()) for part in row] for row in chunks])
    layout = np.random.default_rng(0).integers(0, 5, (count_per_side, count_per_side))
    tiles = (
        encoded[layout[y // 5, x // 5]][y % 5][x % 5] for y, x in np.ndindex(5 * count_per_side, 5 * count_per_side)
    )
    shape = (count_per_side * FIELD_SIDE,) * 2
    with write_atomically(path) as target:
        tifffile.imwrite(target, tiles, shape=shape, dtype="u2", tile=(chunk, chunk), compression="zstd", bigtiff=True)


def write_volume(path: Path, shape: tuple[int, ...]) -> None:
    """An OME-Zarr volume that repeats one simulated organoid. Its chunks are hard links to those of the first."""
    import zarr

    group = zarr.create_group(path, zarr_format=2, overwrite=True)
    keywords: Any = {"chunk_key_encoding": {"name": "v2", "separator": "."}, "compressors": {"id": "zstd", "level": 1}}
    array = group.create_array("0", shape=shape, dtype="u2", chunks=VOLUME_CHUNKS, **keywords)
    array[*map(slice, ORGANOID_SHAPE)] = simulate_organoid(ORGANOID_SHAPE, anisotropy=3)[0]
    for index in np.ndindex(array.cdata_shape):
        first = np.remainder(index, np.floor_divide(ORGANOID_SHAPE, VOLUME_CHUNKS))
        source, target = (path / "0" / ".".join(map(str, key)) for key in (first, index))
        if source != target:
            target.hardlink_to(source)
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    datasets = [{"path": "0", "coordinateTransformations": [{"type": "scale", "scale": ORGANOID_SPACING}]}]
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": datasets}]
    (path / "complete").touch()


def get_cached_slide(directory: Path, side: int) -> Path:
    if not (path := directory / f"slide-{side}.tif").exists():
        call_in_new_process(write_slide, path, side)
    return path


def get_cached_volume(directory: Path, shape: tuple[int, ...]) -> Path:
    if not ((path := directory / f"volume-{'x'.join(map(str, shape))}.ome.zarr") / "complete").exists():
        call_in_new_process(write_volume, path, shape)
    return path


class SlideRun(NamedTuple):
    count: int
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


def run_slide(slide: Path, output_directory: Path, outlines: bool = False, **options: Any) -> SlideRun:
    output_directory.mkdir(exist_ok=True)
    labels, table, geojson = (output_directory / name for name in OUTPUT_NAMES)
    labels = labels.with_suffix(slide.suffix)
    start, cpu_start = time.perf_counter(), time.process_time()
    count = segment_slide(slide, labels, table=table, geojson=geojson if outlines else None, **options).count
    return SlideRun(count, time.perf_counter() - start, time.process_time() - cpu_start, get_peak_megabytes())


def measure_decoding_time(slide: Path) -> float:
    """Seconds for tifffile to decode every tile, on all cores."""
    with tifffile.TiffFile(slide) as file:
        tiles = file.pages[0].segments(maxworkers=os.process_cpu_count(), buffersize=2**24)
        return time_call(lambda: sum(1 for _ in tiles))[1]


def measure_slide(slide: Path, side: int, scratch: Path) -> Iterator[Row]:
    decoding_seconds = measure_decoding_time(slide)
    run = call_in_new_process(run_slide, slide, scratch)
    task, remark = f"A slide of {side} x {side}", f"{run.count} nuclei; {run.cpu_seconds:.0f} s of CPU time"
    reference = f"twice the decoding time of {decoding_seconds:.1f} s, + 40 s"
    yield Row(task, run.seconds, reference, 2 * decoding_seconds + 40, 1, remark)
    yield Row("The same, peak memory", run.peak_megabytes, "limit", 500, 1, unit="MB")


def measure_volumes(directory: Path, side: int, method: str, scratch: Path) -> Iterator[list[str]]:
    """A volume a quarter as deep as it is wide, after one with an eighth of its voxels."""
    yield ["Volume", "Nuclei", "Seconds", "CPU seconds", "Nanoseconds a voxel", "Peak MB"]
    for shape in ((side // 8, side // 2, side // 2), (side // 4, side, side)):
        function = partial(run_slide, settings=nucseg.Settings(method=method))
        count, seconds, cpu_seconds, peak = call_in_new_process(function, get_cached_volume(directory, shape), scratch)
        figures = (seconds, cpu_seconds, 1e9 * seconds / math.prod(shape), peak)
        yield [format_shape(shape), str(count), *(f"{figure:.0f}" for figure in figures)]


def compare_dask(slide: Path, scratch: Path) -> Iterator[list[str]]:
    import distributed
    import psutil

    nucseg.segment(simulate_field(0)[0][:256, :256])
    with use_threads(2):
        local = run_slide(slide, scratch / "local", True).seconds
    yield ["Run", "Seconds", "To local", "Same files"]
    yield ["Two threads", f"{local:.1f}", "", ""]
    with (
        distributed.LocalCluster(2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as workers,
        connect(workers.scheduler_address) as client,
    ):
        process_ids = list(client.run(os.getpid).values())[:1]

        def kill_worker_midway(done: int, total: int) -> None:
            if process_ids and 2 * done > total:
                psutil.Process(process_ids.pop()).kill()

        for name, progress in (("Two workers", None), ("Two workers, one killed", kill_worker_midway)):
            seconds = run_slide(slide, scratch / name, True, client=client, progress=progress).seconds
            same = filecmp.cmpfiles(scratch / "local", scratch / name, OUTPUT_NAMES, shallow=False)[0] == list(
                OUTPUT_NAMES
            )
            yield [name, f"{seconds:.1f}", f"{seconds / local:.2f}", "yes" if same else "NO"]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("table", choices=["seams", "blocks", "slide", "volume", "dask"])
    parser.add_argument("directory", type=Path, help="the data sets, or the cache of simulated inputs")
    parser.add_argument("--method", default="auto")
    parser.add_argument("--side", type=int, help=f"a multiple of {FIELD_SIDE} for a slide, or of 512 for a volume")
    arguments = parser.parse_args()
    directory, method = arguments.directory, arguments.method
    report = partial(report_table, f"slides-{arguments.table}", write=arguments.write)
    if compare := {"seams": compare_tiled_with_whole, "blocks": compare_blocks_with_whole}.get(arguments.table):
        report(compare(directory, method))
        return
    side = arguments.side or {"slide": 40_000, "volume": 2048, "dask": 8000}[arguments.table]
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory) as name:
        if arguments.table == "slide":
            rows = measure_slide(get_cached_slide(directory, side), side, Path(name))
            report([ROW_HEADER, *map(Row.format_cells, rows)])
        elif arguments.table == "volume":
            report(measure_volumes(directory, side, method, Path(name)))
        else:
            report(compare_dask(get_cached_slide(directory, side), Path(name)))


if __name__ == "__main__":
    main()
