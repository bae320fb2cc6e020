"""The options for reading one image layer."""

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nucseg import io
from nucseg.batch import Options
from nucseg.core.errors import NucsegError, Parameter
from nucseg.napari.layer_metadata import get_calibration, get_layer_metadata, get_pixels
from nucseg.napari.source_layer import SourceLayer, list_possible_axes

if TYPE_CHECKING:
    from napari.layers import Image

_COLOURS = ("red", "green", "blue")


@dataclass
class ReadOptions:
    """Strings are as typed; an empty one selects the layer's metadata.

    Attributes
    ----------
    axes : str
        Empty while they are unknown, and the user has not chosen.
    channel_guessed : bool
        Whether `channel` fell back to the first of several.
    """

    shape: tuple[int, ...]
    axes_choices: list[str]
    axes: str = ""
    channel: str | None = None
    channel_is_fallback: bool = False
    z: str = "3d"
    pixel_size: str = ""
    z_step: str = ""

    @classmethod
    def from_layer(cls, image: Image) -> ReadOptions:
        read_options = cls(tuple(get_pixels(image).shape), list_possible_axes(image))
        read_options.set_axes(image, read_options.axes_choices[0])
        return read_options

    def matches_shape(self, image: Image) -> bool:
        return self.shape == tuple(get_pixels(image).shape)

    def get_axis_length(self, letter: str) -> int:
        return self.shape[self.axes.index(letter)] if letter in self.axes else 1

    def set_axes(self, image: Image, axes: str) -> None:
        """Also choose the channel that is named like a nuclear stain, or else the first."""
        self.axes, self.channel = axes, None
        self.channel_is_fallback = self.get_axis_length("C") > 1
        if self.channel_is_fallback:
            choices = list(self.get_channel_labels(image))
            self.channel = choices[0]
            with suppress(NucsegError):
                frame = SourceLayer(image, io.Selection(axes=self._get_axes_override())).frames[0]
                self.channel = choices[
                    frame.selected_channels.start // 3
                    if isinstance(frame.selected_channels, slice)
                    else frame.selected_channels
                ]
                self.channel_is_fallback = False

    def get_channel_labels(self, image: Image) -> dict[str | None, str]:
        """The label of each value that `channel` can take."""
        count, names = self.get_axis_length("C"), get_layer_metadata(image).channels
        if count == 1:
            return (
                {None: "All colours"} | {name: name.title() for name in _COLOURS}
                if self.get_axis_length("S") > 2
                else {}
            )
        # A name finds the channel in files that order them otherwise.
        if len(set(names)) == count and all(names):
            return {name: f"{number}: {name}" for number, name in enumerate(names, 1)}
        return {str(number): str(number) for number in range(1, count + 1)}

    def get_channel_index(self, image: Image) -> int:
        return list(self.get_channel_labels(image)).index(self.channel)

    def get_keywords(self) -> dict[str, Any]:
        """As keywords of `Options`."""
        is_stack = self.get_axis_length("Z") > 1
        return {
            "axes": self._get_axes_override(),
            "channel": self.channel,
            "z": self.z if is_stack else "3d",
            "pixel_size": self.pixel_size.strip() or None,
            "z_step": (self.z_step.strip() or None) if is_stack else None,
        }

    def get_batch_keywords(self, image: Image) -> dict[str, Any]:
        """As `get_keywords`, with a scale that was set on the layer after its file was opened."""
        keywords, metadata = self.get_keywords(), get_layer_metadata(image)
        calibration = get_calibration(image, self.axes or metadata.axes)
        if metadata.path is not None and calibration != metadata.calibration:
            keywords["pixel_size"] = keywords["pixel_size"] or calibration.pixel_size
            keywords["z_step"] = keywords["z_step"] or calibration.z
        return keywords

    def get_selection(self) -> io.Selection:
        if not self.axes:
            raise NucsegError(t"the axes of an image of shape {self.shape} are unknown: choose its {Parameter('axes')}")
        return Options(**self.get_keywords()).make_selection()

    def _get_axes_override(self) -> str | None:
        return self.axes if self.axes != self.axes_choices[0] else None
