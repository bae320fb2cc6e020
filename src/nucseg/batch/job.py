"""Process one input into a staging directory. Threads, processes and Dask workers run the same function."""

import errno
import functools
import itertools
import math
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from nucseg import __version__, io
from nucseg.analysis.tables import Table
from nucseg.batch.config import RunConfig
from nucseg.batch.inputs import Input
from nucseg.batch.messages import format_option
from nucseg.batch.outputs import STAGING_PREFIX, FrameProcessor, FrameResult, is_streamed
from nucseg.batch.result import FrameSummary
from nucseg.batch.sampling import list_frames
from nucseg.batch.series import get_series_name
from nucseg.batch.store.fingerprint import Fingerprint, compute_digest, read_stamp
from nucseg.batch.time_series import TimeSeriesAppearances
from nucseg.batch.warnings import collect_warnings
from nucseg.core.errors import NucsegError, Parameter
from nucseg.io.scene import PartialImageError
from nucseg.tiling import is_large, run_tasks

_MAX_CONCURRENT_PIXELS = 1 << 25
_MAX_WARNING_COUNT = 5
# After these, every other input would fail too. NumPy reports a short write with no error number.
_FATAL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, None)


@dataclass(frozen=True)
class Job:
    """One input. Its files are staged under `scratch_directory`; `checkpoint_prefix` locates its tiles and frames."""

    image: Input
    name: str
    mask: Path | None
    exports: list[str]
    scratch_directory: Path
    checkpoint_prefix: Path

    def get_checkpoint_directory(self, key: object) -> Path:
        return self.checkpoint_prefix.with_name(f"{self.checkpoint_prefix.name}-{key}")


@dataclass(frozen=True)
class JobResult:
    """The digest of each file in `staging_directory`, by the suffix of its name; or the `error`.

    A `deferred` job was not started, because it needs all threads or workers. `primary_file` is the file in which
    the image starts, if the input is a later part of one.
    """

    staging_directory: Path = Path()
    files: dict[str, str] = field(default_factory=dict)
    frames: tuple[FrameSummary, ...] = ()
    image: Fingerprint | None = None
    mask: Fingerprint | None = None
    companions: dict[str, Fingerprint] = field(default_factory=dict)
    warnings: str = ""
    seconds: float = 0.0
    error: NucsegError | None = None
    deferred: bool = False
    primary_file: Path | None = None


@functools.cache
def _raise_trim_threshold() -> None:
    """Avoid the page faults for each input's arrays, a tenth of its time.

    glibc returns freed memory to the system, but keeps twice the largest block that it has seen freed.
    """
    np.empty(30 << 20, np.uint8)


def run_job(
    job: Job,
    config: RunConfig,
    *,
    defer_large: bool = False,
    client: Any = None,
    progress: Callable[[float], None] = lambda fraction: None,
) -> JobResult:
    """Run `job`. An error that concerns only this input is returned; a failure to write is raised."""
    _raise_trim_threshold()
    start = time.perf_counter()
    staging_directory = job.scratch_directory / uuid.uuid4().hex  # A cluster may run a job twice.
    try:
        result = _process_input(job, staging_directory, config, defer_large, client, progress)
    except OSError as error:
        if error.errno in _FATAL_ERRNOS:
            raise
        result = JobResult(error=NucsegError(f"{error.filename}: {error.strerror}"))
    except NucsegError as error:
        # A copy has no traceback, which would keep the input's arrays alive.
        primary_file = error.first_path if isinstance(error, PartialImageError) else None
        result = JobResult(error=NucsegError(t"{error}"), primary_file=primary_file)
    except MemoryError:
        message = t"out of memory: try fewer {Parameter('threads')}, or a smaller {Parameter('tile')}"
        result = JobResult(error=NucsegError(message))
    except Exception as error:
        if os.environ.get("NUCSEG_TRACEBACK"):
            raise
        result = JobResult(error=NucsegError(f"unexpected {type(error).__name__}: {error}"))
    if result.error:
        shutil.rmtree(staging_directory, ignore_errors=True)
    return replace(result, seconds=round(time.perf_counter() - start, 3))


def _process_input(
    job: Job,
    staging_directory: Path,
    config: RunConfig,
    defer_large: bool,
    client: Any,
    progress: Callable[[float], None],
) -> JobResult:
    path = job.image.path
    if not path.exists():
        raise NucsegError("no such file")
    with io.open_image(job.image.source) as file:
        frames, options = list_frames(file, config.options, config.estimates.nuclear_channel)
        if options.positive:
            options = replace(options, positive=config.estimates.positive)
        pixel_count = sum(math.prod(frame.shape) for frame in frames)
        if defer_large and (pixel_count > _MAX_CONCURRENT_PIXELS or any(is_large(frame.shape) for frame in frames)):
            return JobResult(deferred=True)
        if options.track and "time" not in frames[0].position:
            raise NucsegError(t"{Parameter('track', True)} needs a time series, and this image has one time point")
        other_paths = {*job.image.paths[1:], *(other for scene in file.scenes for other in scene.companions)}
        fingerprints = {other: Fingerprint.from_path(other) for other in (path, *sorted(other_paths))}
        mask = Fingerprint.from_path(job.mask) if job.mask else None
        staging_directory.mkdir(parents=True)
        shared = TimeSeriesAppearances(() if config.appearance else frames, options, config.model)
        processor = FrameProcessor(job.image.source, job.mask, job.exports, staging_directory, config, options, shared)
        digests = [fingerprint.digest for fingerprint in (*fingerprints.values(), mask) if fingerprint]
        series = _FrameSeries(job, frames, processor, client, progress)
        summaries = series.process_frames(identity=[__version__, digests, repr(config)])
    if any(read_stamp(other) != fingerprint.stamp for other, fingerprint in fingerprints.items()):
        raise NucsegError("it changed while it was being read: run again when it is complete")
    files = {
        item.name.removeprefix(STAGING_PREFIX): compute_digest(item) for item in sorted(staging_directory.iterdir())
    }
    image = fingerprints.pop(path)
    companions = {os.path.relpath(other, path.resolve().parent): value for other, value in fingerprints.items()}
    warnings = list(dict.fromkeys(itertools.chain.from_iterable(series.warnings)))
    message = "; ".join(warnings[:_MAX_WARNING_COUNT]) + "; ..." * (len(warnings) > _MAX_WARNING_COUNT)
    return JobResult(staging_directory, files, summaries, image, mask, companions, message)


class _FrameSeries:
    """The frames of one input: segments them, links them if asked, and writes them."""

    def __init__(
        self,
        job: Job,
        frames: Sequence[io.Frame],
        processor: FrameProcessor,
        client: Any,
        progress: Callable[[float], None],
    ) -> None:
        self._job, self._frames, self._processor = job, frames, processor
        self._client, self._progress = client, progress
        self._summaries: dict[int, FrameSummary] = {}
        self._max_ids = [0] * len(frames)
        self._tables: dict[int, Table] = {}
        self._checkpoints: Any = None
        self.warnings = [list(frame.warnings) for frame in frames]

    def process_frames(self, identity: object) -> tuple[FrameSummary, ...]:
        if len(self._frames) > 1 or self._processor.options.track:
            from nucseg.batch.store.checkpoints import FrameCheckpoints

            self._checkpoints = FrameCheckpoints(self._job.get_checkpoint_directory("frames"), identity)
        for done_count, _ in enumerate(self._map_frames(self._process_frame), 1):
            self._progress(done_count / len(self._frames))
        if self._processor.options.track:
            self._write_tracked_frames()
        summaries = tuple(self._summaries[index] for index in range(len(self._frames)))
        self._processor.join_series(self._frames, summaries, self._max_ids)
        if self._checkpoints:
            self._checkpoints.store.remove_directory()
        return summaries

    def _map_frames(self, function: Callable[[int], None]) -> Iterator[object]:
        """Call `function` for each frame: concurrently, unless each frame needs all threads."""
        frames, options = self._frames, self._processor.options
        if len(frames) == 1 or any(
            frame.is_volume or is_large(frame.shape) or is_streamed(frame, options) for frame in frames
        ):
            yield from map(function, range(len(frames)))
        else:
            with closing(run_tasks(function, range(len(frames)))) as results:
                yield from results

    def _process_frame(self, index: int) -> None:
        frame, processor = self._frames[index], self._processor
        if is_streamed(frame, processor.options):

            def report_tiles(done: int, total: int) -> None:
                self._progress((index + done / total) / len(self._frames))

            with self._collect_messages(frame) as messages:
                directory = self._job.get_checkpoint_directory(index)
                self._summaries[index] = processor.stream_frame(frame, index, directory, self._client, report_tiles)
            self.warnings[index] += messages
            return

        def segment_frame() -> FrameResult:
            with self._collect_messages(frame) as messages:
                return replace(processor.segment_frame(frame), warnings=messages)

        result = self._checkpoints.load_or_compute(index, segment_frame) if self._checkpoints else segment_frame()
        self._summaries[index] = result.summary
        self.warnings[index] += result.warnings
        if processor.options.track:
            from nucseg.batch.tracking import select_linking_columns

            self._tables[index] = select_linking_columns(frame, result.table)
        else:
            self._write_frame(index, result)

    def _write_frame(self, index: int, result: FrameResult) -> None:
        with self._collect_messages(self._frames[index]) as messages:
            self._processor.write_frame(self._frames[index], result, is_first=index == 0)
        self.warnings[index] += messages
        self._max_ids[index] = int(result.table["id"].max(initial=0))

    def _write_tracked_frames(self) -> None:
        from nucseg.batch.tracking import CTC_SUFFIX, SeriesTracks

        tracks: list[tuple[SeriesTracks, int]] = []
        for name, group in itertools.groupby(self._frames, get_series_name):
            frames = list(group)
            tables = [self._tables.pop(len(tracks) + offset) for offset in range(len(frames))]
            directory = self._processor.get_path(name, CTC_SUFFIX) if "ctc" in self._job.exports else None
            series = SeriesTracks(frames, tables, directory)
            tracks += [(series, time_index) for time_index in range(len(frames))]

        def write_frame(index: int) -> None:
            series, time_index = tracks[index]
            self._write_frame(index, series.relabel_frame(time_index, self._checkpoints.load_result(index)))

        for _ in self._map_frames(write_frame):
            pass

    @contextmanager
    def _collect_messages(self, frame: io.Frame) -> Iterator[list[str]]:
        """Collect the block's warnings, and add the frame's name to its error."""
        with collect_warnings(format_option) as messages:
            try:
                yield messages
            except NucsegError as error:
                raise NucsegError(t"frame {frame.name}: {error}" if frame.name else t"{error}") from None
