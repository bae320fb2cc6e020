"""The output directory: which of its results are current, and how finished files are committed to it.

Workers write to a scratch directory only. The run's own thread reserves their names in the manifest, moves them
into the output directory, and then records them as complete. So wherever a run is killed, each file is complete and
its owner is known.
"""

import functools
import itertools
import os
import shutil
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

from nucseg import __version__
from nucseg.batch.inputs import Input
from nucseg.batch.job import Job, JobResult
from nucseg.batch.masks import MaskIndex
from nucseg.batch.messages import format_message
from nucseg.batch.names import fold_name
from nucseg.batch.options import EXPORTS
from nucseg.batch.outputs import LABELS_SUFFIX, STAGING_PREFIX, TABLE_SUFFIX, THUMBNAIL_SUFFIX
from nucseg.batch.result import InputResult, Status
from nucseg.batch.store.fingerprint import Fingerprint, compute_sha256, hash_json, read_stamp
from nucseg.batch.store.manifest import ESTIMATE_KEYS, STATE_DIRECTORY, Header, Manifest, Record
from nucseg.batch.store.saved import SavedRun
from nucseg.core.atomic import PARTIAL_PREFIX
from nucseg.core.errors import NucsegError, Parameter

SETTINGS_FILE = "settings.json"
REPORT_FILE = "report.html"
RUN_TABLES = ("summary.csv", "frames.csv", "nuclei.csv", "wells.csv", "regions.csv")
_OVERWRITE_HINT = t"set {Parameter('overwrite', True)}, or another {Parameter('out')}"
_MAX_NAME_BYTES = 255


def serialize_config(saved: SavedRun) -> dict[str, Any]:
    """Return everything but an input and its mask that determines its result, as the manifest stores it."""
    stored = asdict(saved)
    config = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in stored["options"].items()
        if name not in (*EXPORTS, "plate_map")
    }
    config |= {"model": saved.model_digest, "mask": bool(config["mask"]), "nucseg": __version__}
    return config | {name: stored[name] for name in ESTIMATE_KEYS}


def get_output_path(name: str, suffix: str) -> str:
    """Return an output's path, relative to the output directory."""
    return f"{STATE_DIRECTORY}/thumbnails/{hash_json(name)}.jpg" if suffix.endswith(THUMBNAIL_SUFFIX) else name + suffix


def make_error_result(image: Input, name: str, status: Status, cause: object) -> InputResult:
    error = cause if isinstance(cause, NucsegError) else NucsegError(cause)
    message = " ".join(format_message(error).split()).removeprefix(f"{image.path.name}: ")
    return InputResult(str(image.path), name, status, message, well_site=image.well_site, error=error)


class OutputDirectory:
    """An output directory whose lock the caller holds. Nothing in it changes before the first result is ready."""

    def __init__(self, path: Path, overwrite: bool, masks: MaskIndex) -> None:
        self.path = path
        self.overwrite = overwrite
        self.masks = masks
        self.manifest = Manifest(path)
        self.started = False
        self.notes: list[str] = []
        self._scratch = path / STATE_DIRECTORY / "scratch"
        self._owners = {fold_name(file): name for name, record in self.records.items() for file in record.files}

    @property
    def records(self) -> dict[str, Record]:
        return self.manifest.records

    def is_partial_rerun(self, paths: Collection[Path]) -> bool:
        """Return whether `paths` are all known here, and omit other inputs that have results and still exist."""
        done = set(map(self.get_source, self.records.values()))
        undone = self.manifest.header.undone if self.manifest.header else []
        known = done | {self._to_absolute(relative_path) for relative_path, *_ in undone}
        return known.issuperset(paths) and any(map(Path.exists, done.difference(paths)))

    def attach_run(self, saved: SavedRun, inputs: Sequence[Input]) -> None:
        """Accept a run, unless it would mix its results with others, or replace files that nucseg did not write."""
        previous, config = self.manifest.header, serialize_config(saved)
        self._saved, self._config_key = saved, hash_json(config)
        self._input_paths = {path for image in inputs for path in image.paths}
        self.same_config = same = previous is not None and hash_json(previous.recipe) == self._config_key
        if not self.overwrite:
            if previous is None:
                for name in (SETTINGS_FILE, *RUN_TABLES, REPORT_FILE):
                    if (self.path / name).exists():
                        raise NucsegError(t"{self.path / name} exists and is not from a run here: {_OVERWRITE_HINT}")
            elif self.records and not same:
                changes = t""
                for index, name in enumerate(previous.list_changes(config)):
                    changes += t"{', ' * (index > 0)}{_describe_change(name, previous.recipe, config)}"
                cause = changes if changes.interpolations else "other estimates for the run"
                raise NucsegError(t"{self.path} has results made with {cause}: {_OVERWRITE_HINT}")
        # After a partial rerun, the saved settings still repeat the whole run.
        if same and self.is_partial_rerun({image.path for image in inputs}):
            with suppress(NucsegError):
                whole = SavedRun.load(self.path / SETTINGS_FILE)
                if all(map(os.path.exists, whole.inputs)):
                    self._saved = replace(saved, inputs=whole.inputs, recursive=whole.recursive)
        resumes = previous is not None and same and previous.redoing
        generation = (previous.generation if previous else 0) + (self.overwrite and not resumes)
        self._header = Header(
            config, generation, self.overwrite or resumes, {}, previous.undone if previous and same else []
        )

    def get_source(self, record: Record) -> Path:
        return self._to_absolute(record.source)

    def find_existing_result(
        self, image: Input, name: str, mask: Path | None, exports: Collection[str]
    ) -> InputResult | None:
        """Return the result of an input that needs no job, since its results are current or must not be replaced."""
        record = self.records.get(name)
        if self.overwrite and (record is None or record.generation != self._header.generation):
            return None
        if record is None:
            conflict = self._find_conflict([name + LABELS_SUFFIX, name + TABLE_SUFFIX], name)
            return make_error_result(image, name, "failed", conflict) if conflict else None
        if not record.complete:
            return None
        cause = self._find_outdated_cause(record, image.path, mask)
        if not cause and record.group_size != len(image.paths):
            cause = f"it has {len(image.paths)} files, and its results were made from {record.group_size}"
        if cause:
            return None if self.overwrite else make_error_result(image, name, "outdated", t"{cause}: {_OVERWRITE_HINT}")
        if set(exports) <= set(record.exports) and all(map(self._has_output, record.files)):
            if self.get_source(record) != image.path:
                self.records[name] = replace(record, source=self._to_relative(image.path))
            return _make_ok_result(record, image.path, reused=True)
        return None

    def list_earlier_results(self, current: Mapping[str, InputResult]) -> list[InputResult]:
        """Return the results of earlier runs' inputs that are not among those of this run, `current`."""
        results = [self._get_earlier_result(record) for name, record in self.records.items() if name not in current]
        sources = {result.source for result in (*results, *current.values())}
        for relative_path, name, status, message in self._header.undone:
            source = str(self._to_absolute(relative_path))
            if source not in sources and name not in current and name not in self.records and os.path.exists(source):
                results.append(InputResult(source, name, cast(Status, status), message))
        return results

    def _get_earlier_result(self, record: Record) -> InputResult:
        source = self.get_source(record)
        make_result = functools.partial(InputResult, str(source), record.name, well_site=record.well_site)
        if not source.exists():
            return make_result("missing", "its input no longer exists, so its results are not totalled")
        if source in self._input_paths or any(path in self._input_paths for path in _list_companions(record, source)):
            return make_result("outdated", "its files are now read as a part of another input")
        if record.complete:
            try:
                cause = self._find_outdated_cause(record, source, self.masks.find_mask(source, record.name))
            except NucsegError:
                cause = "its results were made with another mask"
            if cause:
                return make_result("outdated", cause)
            if all(map(self._has_output, record.files)):
                return _make_ok_result(record, source, reused=True)
        return make_result("pending", "some of its outputs are missing")

    def _find_outdated_cause(self, record: Record, source: Path, mask: Path | None) -> str:
        if record.recipe_key != self._config_key:
            return "its results were made with other settings"
        if not (record.image and record.image.matches_path(source)):
            if (earlier_source := self.get_source(record)) != source:
                return f"the results named {record.name} were made from {earlier_source}"
            return "it has changed since its results were made"
        for path, fingerprint in zip(_list_companions(record, source), record.companions.values(), strict=True):
            if not fingerprint.matches_path(path):
                return f"its part {path.name} has changed since its results were made"
        if mask and not (record.mask and record.mask.matches_path(mask)):
            return "its mask has changed since its results were made"
        for file, output in record.files.items():
            if output and self._has_output(file) and not output.matches_path(self.path / file):
                return f"{file} was changed after nucseg wrote it"
        return ""

    def _has_output(self, file: str) -> bool:
        """A power failure can leave a file empty."""
        path = self.path / file
        return path.is_dir() or (path.exists() and path.stat().st_size > 0)

    def _find_conflict(self, files: Collection[str], name: str) -> NucsegError | None:
        """Return the reason why one of `files` must not be written for `name`."""
        out = Parameter("out")
        for file in files:
            owner = self._owners.get(fold_name(file))
            if self.path / file in self._input_paths:
                return NucsegError(t"its output {file} would replace an input: set another {out}")
            if owner not in (None, name):
                return NucsegError(t"its output {file} is also an output of {owner}: rename it, or set another {out}")
            if owner is None and not self.overwrite and os.path.lexists(self.path / file):
                return NucsegError(t"{file} exists and is not from a run here: {_OVERWRITE_HINT}")
            if len(os.fsencode(file.rpartition("/")[2])) > _MAX_NAME_BYTES:
                return NucsegError(f"its output names would be longer than {_MAX_NAME_BYTES} bytes")
        return None

    def make_job(self, image: Input, name: str, mask: Path | None, exports: Collection[str]) -> Job:
        """Return the job for an input. Without `overwrite`, it keeps the exports that it had."""
        kept = self.records[name].exports if name in self.records and not self.overwrite else []
        checkpoint_prefix = self.path / STATE_DIRECTORY / "tiles" / hash_json(name)
        return Job(image, name, mask, sorted({*exports, *kept}), self._scratch, checkpoint_prefix)

    def commit_job(self, job: Job, result: JobResult) -> InputResult:
        """Move a job's files into the directory, all or none."""
        source, primary = job.image.path, result.primary_file
        if primary and not self._input_paths.isdisjoint([primary, source.with_name(primary.name)]):
            return InputResult(str(source), job.name, "part", f"its planes are counted with {primary.name}")
        suffixes = {get_output_path(job.name, suffix): suffix for suffix in result.files}
        if not (error := result.error or self._find_conflict(suffixes, job.name)):
            self.start_run()
            try:
                return _make_ok_result(self._replace_outputs(job, result, suffixes), source, reused=False)
            except NucsegError as replace_error:
                error = replace_error
        note = "; its earlier results are unchanged" * (job.name in self.records)
        return replace(make_error_result(job.image, job.name, "failed", t"{error}{note}"), seconds=result.seconds)

    def _replace_outputs(self, job: Job, result: JobResult, suffixes: dict[str, str]) -> Record:
        previous = self.records.get(job.name)
        files = dict.fromkeys([*(previous.files if previous else ()), *suffixes])
        source = self._to_relative(job.image.path)
        reservation = Record(job.name, source, self._config_key, self._header.generation, files)
        self.manifest.append_record(reservation)
        try:
            staged = {result.staging_directory / (STAGING_PREFIX + suffix): file for file, suffix in suffixes.items()}
            self._replace_files(files, staged)
        except NucsegError:
            if previous:
                self.manifest.append_record(previous)
            else:
                del self.records[job.name]
                self.manifest.rewrite_file(self._header)
            raise
        for file in files:
            self._owners.pop(fold_name(file), None)
        fingerprints: dict[str, Fingerprint | None] = {}
        for file, suffix in suffixes.items():
            fingerprints[file] = Fingerprint(read_stamp(self.path / file), result.files[suffix])
            self._owners[fold_name(file)] = job.name
        result.staging_directory.rmdir()
        record = replace(
            reservation,
            files=fingerprints,
            complete=True,
            exports=job.exports,
            group_size=len(job.image.paths),
            well_site=job.image.well_site,
            image=result.image,
            mask=result.mask,
            companions=result.companions,
            frames=result.frames,
            warnings=result.warnings,
            seconds=result.seconds,
        )
        self.manifest.append_record(record)
        return record

    def _replace_files(self, old_files: Iterable[str], staged_files: Mapping[Path, str]) -> None:
        """Remove `old_files`, and move `staged_files` to their names; or change nothing."""
        trash = self._scratch / uuid.uuid4().hex
        old_paths = [self.path / file for file in old_files if os.path.lexists(self.path / file)]
        moves = [(path, trash / str(index)) for index, path in enumerate(old_paths)]
        self._move_files([*moves, *((path, self.path / file) for path, file in staged_files.items())])
        if old_paths:
            shutil.rmtree(trash, ignore_errors=True)

    def _move_files(self, moves: Sequence[tuple[Path, Path]]) -> None:
        """Make all `moves` or none. On Windows, a file that is open in Excel cannot be renamed or removed."""
        for directory in {target.parent for _, target in moves}:
            directory.mkdir(parents=True, exist_ok=True)
        for index, (source, target) in enumerate(moves):
            try:
                os.replace(source, target)
            except PermissionError as error:
                for moved_source, moved_target in reversed(moves[:index]):
                    os.replace(moved_target, moved_source)
                path = target if source.is_relative_to(self._scratch) else source
                raise NucsegError(
                    f"cannot replace {path} ({error.strerror}): close it in any other program, and run again"
                ) from None

    def start_run(self) -> None:
        """Record the run in the directory. The old summaries are removed first, so they never describe new files."""
        if self.started:
            return
        digests = self.manifest.header.tables if self.manifest.header else {}
        # Without any digests, the last run was killed before it could record the tables that it wrote.
        for name in RUN_TABLES if digests else ():
            if self._has_output(name) and compute_sha256(self.path / name) != digests.get(name):
                self._keep_edited_table(self.path / name)
        self._replace_files([*RUN_TABLES, REPORT_FILE], {})
        self.manifest.rewrite_file(self._header)
        self._saved.save(self.path / SETTINGS_FILE)
        self.started = True

    def _keep_edited_table(self, table: Path) -> None:
        candidates = (table.with_stem(f"{table.stem}_edited{number}") for number in itertools.count(1))
        target = next(path for path in candidates if not os.path.lexists(path))
        self._move_files([(table, target)])
        self.notes.append(f"{table.name} is not as nucseg wrote it, and is kept as {target.name}")

    def finish_run(self, results: Sequence[InputResult], stopped: bool) -> None:
        """Record the tables that were written from `results`, and whether the run has anything left to do."""
        tables = {name: compute_sha256(self.path / name) for name in RUN_TABLES if self._has_output(name)}
        undone = [
            [self._to_relative(Path(result.source)), result.name, result.status, result.message]
            for result in results
            if result.name not in self.records
        ]
        redoing = self._header.redoing and stopped
        self.manifest.rewrite_file(replace(self._header, redoing=redoing, tables=tables, undone=undone))

    def remove_partial_files(self) -> None:
        """Remove the incomplete files of this run or a killed one."""
        shutil.rmtree(self._scratch, ignore_errors=True)
        if self.manifest.header is not None:
            for directory in (self.path, self.path / STATE_DIRECTORY):
                for partial in directory.glob(PARTIAL_PREFIX + "*"):
                    partial.unlink(missing_ok=True)

    def _to_relative(self, source: Path) -> str:
        """Paths are stored relative, so that a project can be moved; absolute only between Windows drives."""
        return os.path.relpath(source, self.path) if source.drive == self.path.drive else str(source)

    def _to_absolute(self, stored_path: str) -> Path:
        return Path(os.path.normpath(self.path / stored_path))


def _list_companions(record: Record, source: Path) -> list[Path]:
    directory = source.resolve().parent if record.companions else source.parent
    return [Path(os.path.normpath(directory / name)) for name in record.companions]


def _make_ok_result(record: Record, source: Path, reused: bool) -> InputResult:
    return InputResult(
        str(source), record.name, "ok", record.warnings, record.frames, record.seconds, reused, record.well_site
    )


def _describe_change(name: str, stored: dict[str, Any], config: dict[str, Any]) -> object:
    value = stored.get(name)
    if name == "nucseg":
        return f"nucseg {value}" if value != config[name] else "another release of nucseg"
    if name == "model" and value and config[name]:
        return "another model"
    if value is None or value is False or value == []:
        return t"no {Parameter(name)}"
    return Parameter(name, None if name in ("model", "mask") else value)
