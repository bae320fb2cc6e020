"""Time a simulated plate of 4 sites and 3 channels with all measurements, against decoding plus `segment`.

    python bench/speed_plate.py [--wells 384] [--size 1024] [--write]

Run nothing else meanwhile. The files are hard links to 12 different sites, so they need little disk space.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tifffile
from pages import create_parser, report_table
from timing import ROW_HEADER, Row, call_in_new_process, get_peak_megabytes, time_call

import nucseg
from nucseg import io
from nucseg.batch import Options, run
from nucseg.core.threads import get_thread_count
from nucseg.simulation import simulate_foci, simulate_translocation

SITE_COUNT = 4
CHANNELS = (1, 2, 3)
DISTINCT_SITE_COUNT = 12
OPTIONS = Options(ring=4, spots="w3", micronuclei=True, positive="w2")


def write_sites(directory: Path, size: int) -> None:
    """Write the distinct sites: DNA, a marker of the same nuclei, and foci."""
    directory.mkdir()
    for seed in range(DISTINCT_SITE_COUNT):
        (dna, foci), labels, _ = simulate_foci((size, size), diameter=28, max_count=8, seed=seed)
        cytoplasm = simulate_translocation((size, size), seed=seed)[0][1]
        marker = cytoplasm // 4 + dna * (labels % 3 == 1)
        for channel, image in zip(CHANNELS, (dna, marker, foci), strict=True):
            tifffile.imwrite(directory / f"{seed}_{channel}.tif", image)


def link_plate(sites: Path, directory: Path, well_count: int) -> Path:
    directory.mkdir()
    for index in range(well_count * SITE_COUNT):
        well, site = divmod(index, SITE_COUNT)
        for channel in CHANNELS:
            name = f"P_{io.format_well(*divmod(well, 24))}_s{site + 1}_w{channel}.tif"
            (directory / name).hardlink_to(sites / f"{index % DISTINCT_SITE_COUNT}_{channel}.tif")
    return directory


def time_run(plate: Path) -> tuple[float, float, int]:
    """Return the seconds, the peak megabytes and the count of nuclei. Threads keep the memory in one process."""
    result, seconds = time_call(lambda: run(plate, plate.with_name(f"{plate.name}_results"), OPTIONS))
    assert result.complete and result.estimates.nuclear_channel == "w1"
    return seconds, get_peak_megabytes(), result.nuclei


def time_reference(plate: Path) -> float:
    def segment_site(path: Path) -> None:
        images = [tifffile.imread(path.with_name(path.name.replace("_w1", f"_w{channel}"))) for channel in CHANNELS]
        nucseg.segment(images[0], threads=1)

    with ThreadPoolExecutor(get_thread_count()) as pool:
        return time_call(lambda: list(pool.map(segment_site, plate.glob("*_w1.tif"))))[1]


def measure_rows(well_count: int = 384, size: int = 1024) -> list[Row]:
    small_count = max(1, well_count // 8)
    with tempfile.TemporaryDirectory() as scratch:
        sites = Path(scratch, "sites")
        write_sites(sites, size)
        plate, small_plate = (
            link_plate(sites, Path(scratch, name), count)
            for name, count in (("plate", well_count), ("small", small_count))
        )
        seconds, megabytes, count = call_in_new_process(time_run, plate)
        reference_seconds = call_in_new_process(time_reference, plate)
        small_megabytes = call_in_new_process(time_run, small_plate)[1]
    task = f"{well_count} wells, {SITE_COUNT} sites, {len(CHANNELS)} channels of {size} x {size}"
    return [
        Row(f"{task}, all measurements", seconds, "decoding and `segment`", reference_seconds, 2, f"{count:,} nuclei"),
        Row(f"{task}, peak memory", megabytes, f"{small_count} wells", small_megabytes, unit="MB"),
    ]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--wells", type=int, default=384, choices=range(1, 385), metavar="1..384")
    parser.add_argument("--size", type=int, default=1024, help="the width and height of a site in pixels")
    arguments = parser.parse_args()
    rows = measure_rows(arguments.wells, arguments.size)
    report_table("speed-plate", [ROW_HEADER, *(row.format_cells() for row in rows)], arguments.write)


if __name__ == "__main__":
    main()
