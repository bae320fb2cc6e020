"""Render an overview of a trained model, in which a wrong box is easy to find."""

import os
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from nucseg.io.overlays import find_inner_boundaries, write_png

if TYPE_CHECKING:
    from nucseg import Model

_TILE_SIZE, _GAP, _MARGIN, _LINE_HEIGHT = 96, 6, 16, 26
_COLUMN_COUNT = 10
_MAX_CROPS, _MAX_MODES = 200, 6
_BACKGROUND_COLOR, _TEXT_COLOR, _OUTLINE_COLOR = (28, 28, 32), (235, 235, 235), (255, 225, 0)


def training_picture(model: Model) -> np.ndarray:
    """Render a model's numbered crops, its mean template with the outline, and its shape modes, as one RGB array."""
    images = model.pictures()
    crops, modes = images.crops[:_MAX_CROPS], images.modes[:_MAX_MODES]
    pitch = _TILE_SIZE + _GAP
    mean_side = 3 * pitch - _GAP
    section_top = _MARGIN + 2 * _LINE_HEIGHT + -(-len(crops) // _COLUMN_COUNT) * pitch - _GAP
    size = (
        2 * _MARGIN + _COLUMN_COUNT * pitch - _GAP,
        section_top + _LINE_HEIGHT + max(3, len(modes)) * pitch - _GAP + _MARGIN,
    )
    canvas = Image.new("RGB", size, _BACKGROUND_COLOR)
    draw = ImageDraw.Draw(canvas)
    font = ImageFont.load_default(15)

    def draw_tile(image: np.ndarray, x: int, y: int, caption: str) -> None:
        canvas.paste(_resize(image, _TILE_SIZE), (x, y))
        draw.rectangle(draw.textbbox((x + 1, y), f" {caption} ", font), _BACKGROUND_COLOR)
        draw.text((x + 1, y), f" {caption}", _TEXT_COLOR, font)

    draw.text(
        (_MARGIN, _MARGIN),
        f"Examples{_describe_truncation(crops, images.crops)}: each should have one whole nucleus at its centre",
        _TEXT_COLOR,
        font,
    )
    for index, crop in enumerate(crops):
        draw_tile(
            crop,
            _MARGIN + index % _COLUMN_COUNT * pitch,
            _MARGIN + _LINE_HEIGHT + index // _COLUMN_COUNT * pitch,
            str(index + 1),
        )

    draw.text((_MARGIN, section_top), "Mean template and its outline", _TEXT_COLOR, font)
    mean = np.array(_resize(images.mean, mean_side))
    mean[find_inner_boundaries(np.asarray(_resize(images.mask, mean_side))[..., 0] > 127)] = _OUTLINE_COLOR
    canvas.paste(Image.fromarray(mean), (_MARGIN, section_top + _LINE_HEIGHT))

    left = _MARGIN + 4 * pitch
    title = f"Shape modes{_describe_truncation(modes, images.modes)}, one a row, in standard deviations"
    draw.text(
        (left, section_top),
        title if len(modes) else "No shape modes: the examples do not differ in shape",
        _TEXT_COLOR,
        font,
    )
    for row, mode in enumerate(modes):
        for column, image in enumerate(mode):
            deviations = column - len(mode) // 2
            draw_tile(
                image,
                left + column * pitch,
                section_top + _LINE_HEIGHT + row * pitch,
                f"{deviations:+}" if deviations else "0",
            )
    return np.asarray(canvas)


def write_training_picture(path: str | os.PathLike[str], model: Model) -> None:
    """Write `training_picture` as a PNG."""
    write_png(path, training_picture(model))


def _describe_truncation(displayed: np.ndarray, available: np.ndarray) -> str:
    return f" (first {len(displayed)} of {len(available)})" if len(displayed) < len(available) else ""


def _resize(image: np.ndarray, side: int) -> Image.Image:
    levels = (image.astype(np.float32).clip(0, 1) * 255 + 0.5).astype(np.uint8)
    return Image.fromarray(levels).convert("RGB").resize((side, side), Image.Resampling.BICUBIC)
