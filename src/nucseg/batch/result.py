"""The results that a run returns to its caller."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from nucseg.core.errors import NucsegError

if TYPE_CHECKING:
    from nucseg.batch.plate import Plate

Status = Literal["ok", "part", "failed", "outdated", "pending", "missing"]


class WellSite(NamedTuple):
    """The position of an image on a multi-well plate. `well` is like "A01"; `plate` may be empty."""

    plate: str
    well: str
    site: int | None


@dataclass(frozen=True, slots=True)
class FrameSummary:
    """The count of one frame, and the estimates that it was segmented with. The field names are stored keys.

    Attributes
    ----------
    series : str
        What follows the input's name in the names of the label image and the table that hold the frame.
    choice : str
        The axes, channel and calibration that were used.
    uncertain : bool, optional
        None if the method's confidence is not a probability.
    statistics : dict
        Class counts, `percent_positive`, `h_score` and the like, where options ask for them.
    """

    frame: str
    series: str
    position: dict[str, int]
    count: int
    method: str
    choice: str
    pixel_size_um: float | None
    polarity: str
    stain: str
    diameter_px: float
    background: float
    contrast: float
    noise: float
    threshold: float
    channel_index: int
    mean_confidence: float | None = None
    uncertain: bool | None = None
    statistics: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class InputResult:
    """The result of one input.

    Attributes
    ----------
    source : str
        The input's path; for files that were grouped into one image, that of the first.
    name : str
        The name of its outputs, relative to the output directory and without ``_labels.tif``.
    status : {"ok", "part", "failed", "outdated", "pending", "missing"}
        "part": the file was read as a part of another input's image.
        "outdated": the directory has results for it that do not match this run, and were left unchanged.
        "missing": an earlier run's input no longer exists.
    message : str
        The cause, or the warnings of an input that is "ok", as in ``summary.csv``.
    reused : bool
        Whether an earlier run had processed it.
    well_site : WellSite, optional
    error : NucsegError, optional
        The cause with its parameter names, for a front end to format.
    """

    source: str
    name: str
    status: Status
    message: str = ""
    frames: tuple[FrameSummary, ...] = ()
    seconds: float | None = None
    reused: bool = False
    well_site: WellSite | None = None
    error: NucsegError | None = field(default=None, compare=False)

    @property
    def count(self) -> int | None:
        """Nuclei in all frames."""
        return sum(frame.count for frame in self.frames) if self.status == "ok" else None


@dataclass(frozen=True)
class RunEstimates:
    """What is estimated once per run, from a sample of its inputs.

    Attributes
    ----------
    nuclear_channel : str, optional
        The channel to segment in images that have none named like a nuclear stain.
    positive : tuple of str
        `Options.positive` with every threshold filled in.
    """

    nuclear_channel: str | None = None
    positive: tuple[str, ...] = ()

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> RunEstimates:
        return cls(stored["nuclear_channel"], tuple(stored["positive"]))


@dataclass(frozen=True)
class Progress:
    """`done` of `total` inputs are finished, the last with `result`; `done` is fractional within a large input.

    The first report has the `notes` that are known before any input is processed.
    """

    done: float
    total: int
    result: InputResult | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class RunResult:
    """The result of each input, the run-level files, notes on grouped and skipped files, and the shared estimates."""

    outcomes: list[InputResult]
    summary: Path | None
    report: Path | None
    notes: list[str]
    plate: Plate | None = None
    estimates: RunEstimates = RunEstimates()

    @property
    def counts(self) -> Counter[Status]:
        return Counter(result.status for result in self.outcomes)

    @property
    def complete(self) -> bool:
        """Whether every input has current results."""
        return self.counts.keys() <= {"ok", "part"}

    @property
    def cancelled(self) -> bool:
        return self.counts["pending"] > 0

    @property
    def reused(self) -> int:
        return sum(result.reused for result in self.outcomes)

    @property
    def nuclei(self) -> int:
        return sum(result.count or 0 for result in self.outcomes)
