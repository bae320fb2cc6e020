"""Run a batch: find the inputs, process those without current results, and write the run-level files."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from nucseg import io
from nucseg.batch.config import RunConfig
from nucseg.batch.estimation import resolve_positive_rules, select_nuclear_channel
from nucseg.batch.framewise import load_model
from nucseg.batch.grouping import group_inputs
from nucseg.batch.inputs import Input, collect_inputs
from nucseg.batch.job import Job, run_job
from nucseg.batch.masks import MaskIndex
from nucseg.batch.messages import format_count, format_names
from nucseg.batch.names import assign_names, find_frame_names
from nucseg.batch.options import Options, PathLike
from nucseg.batch.plate import Plate, estimate_plate
from nucseg.batch.result import InputResult, Progress, RunEstimates, RunResult
from nucseg.batch.store.lock import lock_directory
from nucseg.batch.store.output_directory import REPORT_FILE, OutputDirectory, make_error_result, serialize_config
from nucseg.batch.store.saved import SavedRun
from nucseg.batch.tables.csv_files import write_rows
from nucseg.batch.tables.summary import write_combined_tables, write_frames, write_summary
from nucseg.batch.tables.wells import find_treatment, join_plate_map, summarize_wells
from nucseg.batch.warnings import collect_warnings
from nucseg.core.errors import NucsegError, Parameter
from nucseg.core.threads import get_thread_count, use_threads
from nucseg.tiling import connect, run_tasks

_MIN_PROCESS_COUNT = 4
_MIN_JOBS_PER_PROCESS = 12


class _Cancelled(BaseException):
    """Raised from a progress callback to leave a large input."""


def run(
    inputs: PathLike | Iterable[PathLike],
    out: PathLike,
    options: Options | None = None,
    *,
    recursive: bool = False,
    overwrite: bool = False,
    threads: int | None = None,
    processes: bool = False,
    scheduler: Any = None,
    plate: Plate | None = None,
    estimates: RunEstimates | None = None,
    progress: Callable[[Progress], None] | None = None,
    cancel: Callable[[], bool] | None = None,
) -> RunResult:
    """Segment files into the directory `out`, as ``nucseg segment`` does. A second call does only what is left.

    Parameters
    ----------
    inputs : path or iterable of paths
        Images, directories, and lists of files.
    out : path
    options : Options, optional
    recursive : bool
        Search subdirectories too. The outputs get the same subdirectories.
    overwrite : bool
        Process every input again, and replace existing files.
    threads : int, optional
        All cores by default.
    processes : bool
        Allow processes instead of threads, which is faster for many files on many cores. The call must then be
        on the main thread, and a script must have it under ``if __name__ == "__main__":``.
    scheduler : str or distributed.Client, optional
        Spread the work over Dask workers, which must see the inputs and `out` at the same paths.
    plate : Plate, optional
        The estimates of an earlier run with ``estimate="plate"``, from its `SavedRun`.
    estimates : RunEstimates, optional
        The nuclear channel and the thresholds of an earlier run, from its `SavedRun`.
    progress : callable, optional
        Called on the calling thread with a `Progress`.
    cancel : callable, optional
        Polled between files, frames and tiles; the run ends when it returns true, and keeps what is finished.

    Returns
    -------
    RunResult
        A file that cannot be processed is a result with the status "failed".

    Raises
    ------
    NucsegError
        If there are no images, if `out` has results from other settings or is in use, or if it cannot be written.
    """
    options = options or Options()
    locations = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    path = Path(out).expanduser().resolve()
    if threads is not None and threads < 1:
        raise NucsegError(t"{Parameter('threads')} must be 1 or more, not {threads}")
    if path.exists() and not path.is_dir():
        raise NucsegError(t"{path} is a file, and {Parameter('out')} must be a directory")
    files, notes = collect_inputs(locations, recursive=recursive, output_directory=path, mask=options.mask)
    images, grouping_notes = group_inputs(files, options)
    notes += grouping_notes
    masks = MaskIndex(options.mask)
    plate_map = None if options.plate_map is None else _read_plate_map(options.plate_map, images, notes)
    digest = None if options.model is None else load_model(options.model).digest
    saved = SavedRun(options, tuple(map(os.path.abspath, locations)), recursive, digest, plate, estimates=estimates)
    try:
        with ExitStack() as stack:
            stack.enter_context(use_threads(threads))
            client = stack.enter_context(connect(scheduler)) if isinstance(scheduler, str) else scheduler
            stack.enter_context(lock_directory(path))
            directory = OutputDirectory(path, overwrite, masks)
            stack.callback(directory.remove_partial_files)
            config = _estimate_config(directory, saved, images)
            directory.attach_run(replace(saved, plate=config.plate, estimates=config.estimates), images)
            if not overwrite and (path / REPORT_FILE).exists():  # Like any export, a report is kept current.
                config = replace(config, options=replace(options, report=True))
            notes += _describe_estimates(config)
            batch = _Batch(directory, config, plate_map, progress, cancel)
            try:
                batch.run_jobs(batch.plan_jobs(images, notes), client, processes)
            except _Cancelled:
                pass
            except BaseException:
                with suppress(OSError, NucsegError):
                    directory.remove_partial_files()
                    batch.write_run_files(complete=False)
                raise
            summary, report = batch.write_run_files(complete=True)
            notes += directory.notes
            return RunResult(list(batch.results.values()), summary, report, notes, config.plate, config.estimates)
    except OSError as error:
        cause = error.strerror or f"the disk may be full ({error})"
        target = error.filename2 or error.filename or path
        raise NucsegError(f"cannot write to {target}: {cause}; a rerun keeps what is finished") from error


def _read_plate_map(path: PathLike, images: Sequence[Input], notes: list[str]) -> io.PlateMap:
    """Read the plate map, and check it against the inputs before any work is done."""
    plate_map = io.read_plate_map(path)
    wells = {image.well_site.well for image in images if image.well_site}
    if not wells:
        raise NucsegError(
            t"{Parameter('plate_map')} needs wells, and the file names have none: "
            t"set a {Parameter('pattern')} with {{well}}"
        )
    unmapped = sorted(wells - plate_map.wells)
    if len(unmapped) == len(wells):
        raise NucsegError(f"{Path(path).name} has none of the inputs' wells, such as {format_names(unmapped)}")
    if unmapped:
        notes.append(f"wells that are not in {Path(path).name}: {format_names(unmapped)}")
    for image in images:
        if image.well_site:
            find_treatment(plate_map, image.name, image.well_site)
    return plate_map


def _estimate_config(directory: OutputDirectory, saved: SavedRun, images: Sequence[Input]) -> RunConfig:
    """Make the run's estimates. One that continues an earlier run keeps them, even if inputs were added or redone."""
    options, plate, estimates = saved.options, saved.plate, saved.estimates
    header = directory.manifest.header
    if header and directory.records and not header.list_changes(serialize_config(saved)):
        redoes_all = directory.overwrite and not directory.is_partial_rerun({image.path for image in images})
        if header.redoing or not redoes_all:
            plate = plate or (header.recipe["plate"] and Plate.from_dict(header.recipe["plate"]))
            estimates = estimates or RunEstimates.from_dict(header.recipe["estimates"])
    with collect_warnings():  # Each input's own job reports its warnings.
        nuclear_channel = estimates.nuclear_channel if estimates else select_nuclear_channel(images, options)
        config = RunConfig(options, saved.model_digest, plate, RunEstimates(nuclear_channel))
        if options.estimate == "plate" and plate is None:
            config = replace(config, plate=estimate_plate(images, options, config.model, nuclear_channel))
        positive = estimates.positive if estimates and options.positive else ()
        if options.positive and not positive:
            positive = resolve_positive_rules(images, config, directory.notes)
    return replace(config, estimates=RunEstimates(nuclear_channel, positive))


def _describe_estimates(config: RunConfig) -> list[str]:
    notes = []
    if channel := config.estimates.nuclear_channel:
        notes.append(f"no channel is named like a nuclear stain: {channel} was selected for the run by its content")
    if config.estimates.positive:
        notes.append(f"thresholds for positive nuclei: {' '.join(config.estimates.positive)}")
    return notes


@dataclass
class _Batch:
    """The result of each input, which starts as "pending"."""

    directory: OutputDirectory
    config: RunConfig
    plate_map: io.PlateMap | None
    progress: Callable[[Progress], None] | None
    cancel: Callable[[], bool] | None
    results: dict[str, InputResult] = field(default_factory=dict)
    done_count: int = 0

    def plan_jobs(self, images: Sequence[Input], notes: Sequence[str]) -> list[Job]:
        """Record the results of the inputs that need no work, and return jobs for the others."""
        directory, exports = self.directory, self.config.options.exports
        previous_names = {directory.get_source(record): name for name, record in directory.records.items()}
        names = assign_names(images, previous_names)
        if reserved := find_frame_names(images, names, self.config.options.make_selection()):
            names = assign_names(images, previous_names, reserved)
        for image, name in zip(images, names, strict=True):
            self.results[name] = InputResult(str(image.path), name, "pending", well_site=image.well_site)
        self._report_progress(notes=notes)
        jobs = []
        for image, name in zip(images, names, strict=True):
            try:
                if image.error:
                    raise NucsegError(f"{name}: {image.error}")
                mask = directory.masks.find_mask(image.path, name)
                result = directory.find_existing_result(image, name, mask, exports)
            except (NucsegError, OSError) as error:
                result = make_error_result(image, name, "failed", getattr(error, "strerror", None) or error)
            if result is None:
                jobs.append(directory.make_job(image, name, mask, exports))
            else:
                self._record_result(result)
        return jobs

    def run_jobs(self, jobs: Sequence[Job], client: Any, processes: bool) -> None:
        """Run small jobs concurrently, and then each large one on all threads or workers."""
        deferred = list(jobs) if len(jobs) == 1 else []
        if len(jobs) > 1:
            saturates_cluster = client is not None and len(jobs) >= sum(client.nthreads().values())
            function = partial(run_job, config=self.config, defer_large=not saturates_cluster)
            core_count = get_thread_count()
            if processes and client is None and _MIN_PROCESS_COUNT <= core_count <= len(jobs) / _MIN_JOBS_PER_PROCESS:
                from nucseg.batch.processes import run_in_processes

                finished = run_in_processes(function, jobs, core_count)
            else:
                finished = run_tasks(function, jobs, client)
            with closing(finished):
                for index, result in finished:
                    if result.deferred:
                        deferred.append(jobs[index])
                    else:
                        self._record_result(self.directory.commit_job(jobs[index], result))
        for job in deferred:
            result = run_job(job, self.config, client=client, progress=self._report_progress)
            self._record_result(self.directory.commit_job(job, result))

    def _record_result(self, result: InputResult) -> None:
        self.results[result.name] = result
        self.done_count += 1
        self._report_progress(result=result)

    def _report_progress(
        self, fraction: float = 0, result: InputResult | None = None, notes: Sequence[str] = ()
    ) -> None:
        if self.progress:
            self.progress(Progress(self.done_count + fraction, len(self.results), result, tuple(notes)))
        if fraction < 1 and self.cancel and self.cancel():
            raise _Cancelled

    def write_run_files(self, complete: bool) -> tuple[Path | None, Path | None]:
        """Write the run-level files, which include earlier runs' results. If not `complete`, only the summaries."""
        directory, path = self.directory, self.directory.path
        statuses = {result.status for result in self.results.values()}
        if not directory.started:
            # A run without output writes nothing, unless it has several failures to list or old rows to update.
            nothing_to_list = len(self.results) == 1 if not directory.records else not directory.same_config
            if nothing_to_list or statuses <= {"pending"}:
                return None, None
            directory.start_run()
        earlier = directory.list_earlier_results(self.results)
        for status in ("missing", "outdated"):
            if names := [result.name for result in earlier if result.status == status]:
                count = format_count(len(names), "earlier input")
                directory.notes.append(
                    f"{count} marked {status} in the summary and not totalled: {format_names(names)}"
                )
        results = [*earlier, *self.results.values()]
        write_frames(path / "frames.csv", results)
        write_summary(path / "summary.csv", results)
        report = path / REPORT_FILE if complete and self.config.options.report else None
        if complete:
            done = [result for result in results if result.status == "ok"]
            treatments = join_plate_map(self.plate_map, path, results) if self.plate_map else {}
            write_combined_tables(path, done, treatments)
            if wells := summarize_wells(path, results, self.config.estimates.positive, treatments):
                write_rows(path / "wells.csv", wells)
            if report:
                from nucseg.batch.report.page import write_report

                write_report(report, results, self.config, wells)
        directory.finish_run(results, stopped="pending" in statuses)
        return path / "summary.csv", report
