"""The public model: its stored data, with the operations that need the template method."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from nucseg.core.model import ModelData, Pictures
from nucseg.core.shapes import Shape
from nucseg.methods.template.bank import MODE_STEPS, Bank, build_bank, deform_template
from nucseg.methods.template.outline import rasterize_contour, refine_outline
from nucseg.ops.warping import rescale_planes


class Model(ModelData):
    """The default method as `nucseg.train` adapted it, and a mean nucleus. Pass it to `nucseg.segment` as ``model=``.

    Attributes
    ----------
    diameter : float
        The typical diameter, in pixels of the training images.
    threshold : float
        The default minimum confidence.
    preset : {"default", "published", "published-half"}
    pixel_size : float, optional
        Micrometres per pixel of the training images.
    class_names : tuple of str
    validation : Validation, optional
        The cross-validated `measure`, `before` and `after` training. Its `str` is one line.
    digest : str
        The SHA-256 of the content.
    """

    @property
    def bank(self) -> Bank:
        """The template over shape modes, rotations and sizes."""
        return build_bank(self)

    def pictures(self) -> Pictures:
        """Return the crops, the mean template with its outline, and the shape modes, scaled for display."""
        step = self.crops.shape[-1] / len(self.depth)
        crops = np.stack([rescale_planes(crop, step, self.depth.shape) for crop in self.crops])
        modes = np.array([[deform_template(self.template, step * mode) for step in MODE_STEPS] for mode in self.modes])
        modes = modes.reshape(-1, len(MODE_STEPS), *self.template.shape)
        crops, mean, modes = map(self._scale_for_display, (crops, self.template, modes))
        return Pictures(crops, mean, self.depth > 0, modes)

    def get_shapes(
        self, image: ArrayLike, channel_axis: int | None = None, spacing: Sequence[float] | None = None
    ) -> list[Shape]:
        """Return the annotations that the model stores for `image`, which is recognized by its pixels."""
        from nucseg.training.inputs import compute_image_digest, to_planes

        digest = compute_image_digest(to_planes(image, channel_axis, spacing))
        examples = self.adaptation.examples if self.adaptation else ()
        return [
            shape
            for example in examples
            if example.source == digest
            for shape in example.shapes
            if not (example.is_complete and shape.kind == "outline")
        ]

    def with_contour(self, contour: ArrayLike) -> Self:
        """Return this model with the outline that a level set finds near an approximate one.

        Parameters
        ----------
        contour : array_like
            (row, column) points on the grid of ``pictures().mean``, or a boolean mask of its shape.
        """
        return replace(self, depth=refine_outline(self.template, rasterize_contour(contour, len(self.depth))))

    def _scale_for_display(self, planes: np.ndarray) -> np.ndarray:
        levels = np.clip((planes + 0.15) / (1.25 * self.template.max() + 0.15), 0, 1).astype(np.float32)
        if self.signs is not None and len(self.signs) == 3:
            colours = np.moveaxis(levels, -3, -1)
            return np.where(np.greater(self.signs, 0), colours, 1 - colours)
        return levels.mean(-3) if self.appearance.polarity == "bright" else 1 - levels.mean(-3)
