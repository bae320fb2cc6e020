"""Batches of randomly warped and degraded crops."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fitting.corpus import LEVEL_COUNT, Entry


class Crops(NamedTuple):
    """`signal` has its background near 0 and nuclei near 1. Only `chroma` is never supersampled."""

    signal: Tensor
    chroma: Tensor
    labels: Tensor
    valid: Tensor
    stained: Tensor
    composite: Tensor
    zoom: Tensor
    entries: Tensor


class CropSampler:
    """Draws crops from a corpus that it holds on the default device."""

    def __init__(self, entries: list[Entry], weights: np.ndarray) -> None:
        def convert(values: object, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.tensor(np.asarray(values), dtype=dtype)

        def pack(arrays: list[np.ndarray], dtype: torch.dtype) -> tuple[Tensor, Tensor]:
            starts = np.cumsum([0] + [array.size for array in arrays[:-1]])
            return convert(np.concatenate([array.ravel() for array in arrays]), dtype), convert(starts, torch.int64)

        levels = [level for entry in entries for level in entry.levels]
        self.pixels, self.level_starts = pack(levels, torch.int32)
        self.level_shapes = convert([level.shape for level in levels], torch.int32)
        self.labels, self.label_starts = pack([entry.labels for entry in entries], torch.int16)
        self.max_label = int(self.labels.max())
        self.areas = convert([np.bincount(entry.labels.ravel(), minlength=self.max_label + 1) for entry in entries])
        self.weights = convert(weights)
        self.exponent, self.diameter, self.colours = (
            convert([getattr(entry, name) for entry in entries]) for name in ("exponent", "diameter", "colours")
        )
        self.stained = convert([entry.stained for entry in entries], torch.bool)
        self.composite = convert([entry.composite for entry in entries], torch.bool)
        is_empty = self.areas[:, 1:].sum(1) == 0
        self.scale_weights = self.weights * torch.where(is_empty, 3, 1) * torch.where(self.exponent > 1, 1.4, 1)

    def draw(self, diameters: Tensor, side: int, for_scale: bool) -> Crops:
        """One crop of `side` working pixels for each of `diameters`, the working size of its typical nucleus.

        Crops `for_scale` include colour composites and more simulation, mix their channels evenly, and may be mirrored
        at the border. The others have twice the working resolution.
        """
        count, factor = len(diameters), 1 if for_scale else 2
        entries = torch.multinomial(self.scale_weights if for_scale else self.weights * ~self.composite, count, True)
        zoom = diameters / self.diameter[entries]
        mirrored = _draw_flags(count, 0.5 * for_scale)
        image, labels, valid = self._warp(entries, 1 / (factor * zoom), factor * side, mirrored)
        stained, composite = self.stained[entries].view(-1, 1, 1, 1), self.composite[entries].view(-1, 1, 1, 1)
        exponent = self.exponent[entries].view(-1, 1, 1, 1)
        image, colours = _vary_colours(image**exponent, self.colours[entries].mT[..., None], stained, composite)
        weights = torch.tensor([1.0, 1.0, 1.0]).view(1, 3, 1, 1) / 3
        if not for_scale:
            weights = weights + torch.tensor([0.35, 0, -0.35]).view(1, 3, 1, 1) * _draw_uniform(count, -0.2, 1.2)
        background, nucleus = (colours * weights).sum(1, keepdim=True).split(1, 2)
        sign = torch.where(stained, -1, 1)
        contrast = sign * (sign * (nucleus - background)).clamp(min=torch.where(stained | composite, 0.04, 0.002))
        strength = (factor * diameters / 30).clamp(0.3, 1.4).view(-1, 1, 1, 1)
        signal = _degrade(((image * weights).sum(1, keepdim=True) - background) / contrast, stained, strength)
        red, green, blue = functional.avg_pool2d(image, factor).split(1, 1)
        chroma = torch.cat([red - blue, 2 * green - red - blue], 1) * 3 / (red + green + blue + 1e-6)
        coloured = (chroma.abs().amax((1, 2, 3), keepdim=True) > 0.02).float()
        chroma = coloured * (chroma + _draw_log_uniform(count, 0.003, 0.05) * torch.randn_like(chroma))
        return Crops(signal, chroma, labels, valid, stained, composite, zoom, entries)

    def _warp(self, entries: Tensor, step: Tensor, side: int, mirrored: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        count, step = len(entries), step.view(-1, 1, 1, 1)
        shape = self.level_shapes[entries * LEVEL_COUNT].view(-1, 2, 1, 1)
        angle = _draw_uniform(count, 0, 4)
        angle = torch.where(_draw_flags(count, 0.4), angle.floor(), angle) * torch.pi / 2
        stretch = torch.exp(0.14 * torch.randn(count, 1, 1, 1))
        axis = torch.arange(side) - (side - 1) / 2
        rows = axis.view(-1, 1) * stretch * torch.where(_draw_flags(count, 0.5), -1, 1)
        columns = axis.view(1, -1) / stretch
        points = torch.cat([rows * angle.cos() - columns * angle.sin(), rows * angle.sin() + columns * angle.cos()], 1)
        points += _draw_smooth_field(count, 2, side, 7) * _draw_uniform(count, -1.5, 2.5).clamp(min=0) * side / 176
        slack = (shape / 2 - 0.42 * side * step).clamp(min=0.1 * shape)
        points = points * step + shape / 2 + slack * (2 * torch.rand(count, 2, 1, 1) - 1)
        valid = ((points >= 0) & (points < shape)).all(1, keepdim=True) | mirrored
        # Cut the crop at the bottom and the right, as padding to the network's stride does.
        ends = side - 2 * (_draw_flags(count, 0.3) * torch.randint(8, (count, 2, 1, 1)))
        valid &= (torch.arange(side).view(-1, 1) < ends[:, :1]) & (torch.arange(side) < ends[:, 1:])
        valid = functional.interpolate(valid[..., ::2, ::2].float(), scale_factor=2)
        points = shape - (points % (2 * shape) - shape).abs()

        y, x = torch.minimum(points.int(), shape - 1).split(1, 1)
        labels = self.labels[self.label_starts[entries].view(-1, 1, 1, 1) + (y * shape[:, 1:] + x)] * (valid > 0)
        level = (torch.log2(step) + 0.2).floor().clamp(0, LEVEL_COUNT - 1)
        level_index = entries * LEVEL_COUNT + level.long().view(-1)
        shape, start = (
            self.level_shapes[level_index].view(-1, 2, 1, 1),
            self.level_starts[level_index].view(-1, 1, 1, 1),
        )
        points = torch.minimum((points / 2**level - 0.5).clamp(min=0), shape - 1.001)
        (y, x), (dy, dx) = points.int().split(1, 1), points.frac().split(1, 1)
        first = start + (y * shape[:, 1:] + x)

        def read(indices: Tensor) -> Tensor:
            return (
                self.pixels[indices].view(torch.uint8).view(count, side, side, 4)[..., :3].permute(0, 3, 1, 2).float()
            )

        upper, lower = (torch.lerp(read(at), read(at + 1), dx) for at in (first, first + shape[:, 1:]))
        return torch.lerp(upper, lower, dy).contiguous() / 255, labels.long(), valid


def _draw_uniform(count: int, low: float, high: float) -> Tensor:
    return low + (high - low) * torch.rand(count, 1, 1, 1)


def _draw_log_uniform(count: int, low: float, high: float) -> Tensor:
    return _draw_uniform(count, np.log(low), np.log(high)).exp()


def _draw_flags(count: int, probability: float) -> Tensor:
    return torch.rand(count, 1, 1, 1) < probability


def _draw_smooth_field(count: int, channels: int, side: int, knots: int) -> Tensor:
    basis = functional.interpolate(torch.eye(knots)[None, None], (side, knots), mode="bicubic")[0, 0]
    return basis @ torch.randn(count, channels, knots, knots) @ basis.T


def _vary_colours(image: Tensor, colours: Tensor, stained: Tensor, composite: Tensor) -> tuple[Tensor, Tensor]:
    """Gamma for fluorescence; strength, hue and white point, in optical density, for stains."""
    count = len(image)
    gain = torch.exp(torch.where(stained, 0.3, 0.18) * torch.randn(count, 1, 1, 1))
    mixing = torch.eye(3) + stained[..., 0] * _draw_uniform(count, 0, 0.09)[..., 0] * torch.randn(count, 3, 3)
    grey = (colours[:, :1] == colours).all(1, keepdim=True).all(2, keepdim=True) | (
        _draw_flags(count, 0.1) & ~composite
    )
    mixing = torch.where(grey[..., 0], mixing.mean(1, keepdim=True), mixing) * gain[..., 0]
    floor = torch.where(stained, 0.02, 1e-6)
    background = -torch.einsum("nij,njyx->niyx", mixing, (colours[:, :, :1] + floor).log())
    shift = stained * (
        background * _draw_uniform(count, -0.2, 0.85).clamp(min=0) + ~grey * 0.05 * torch.randn(count, 3, 1, 1)
    )

    def transform(values: Tensor) -> Tensor:
        varied = ((mixing @ (values + floor).log().flatten(2)).view_as(values) + shift).exp()
        return torch.minimum(varied, ceiling)

    ceiling = _draw_uniform(count, 1.0, 1.8)
    return transform(image), transform(colours)


def _blur(planes: Tensor, sigmas: Tensor) -> Tensor:
    """Gaussian blur, with `sigmas` of shape (n, 2, 1, 1) along y and x."""
    axis = torch.arange(planes.shape[-1])
    kernels = torch.softmax(-0.5 * ((axis[:, None] - axis) / sigmas) ** 2, -1)
    return kernels[:, :1] @ planes @ kernels[:, 1:].mT


def _degrade(signal: Tensor, stained: Tensor, strength: Tensor) -> Tensor:
    """Shading, blur, noise, quantisation and clipping. `strength` scales blur and noise to the size of the nuclei."""
    count, side = len(signal), signal.shape[-1]
    shading, haze = _draw_smooth_field(count, 2, side, 3).split(1, 1)
    signal = signal * torch.exp(
        shading * _draw_flags(count, 0.4) * _draw_uniform(count, 0, 0.5) * torch.where(stained, 0.4, 1)
    )
    signal = signal + haze * _draw_flags(count, 0.4) * _draw_log_uniform(count, 0.02, 0.5)
    signal += torch.randn_like(signal) * strength * _draw_flags(count, 0.2) * _draw_log_uniform(count, 0.02, 0.5)
    sigmas = 0.1 + strength * _draw_flags(count, 0.3) * _draw_log_uniform(count, 0.5, 2) * torch.exp(
        0.25 * torch.randn(count, 2, 1, 1)
    )
    sharpening = torch.where(torch.rand(count, 1, 1, 1) < 0.2 + 0.5 * stained, -_draw_uniform(count, 0, 2), 1)
    signal = torch.lerp(signal, _blur(signal, sigmas), sharpening)
    noise = strength * _draw_flags(count, 0.45) * _draw_log_uniform(count, 0.004, 0.35) * torch.where(stained, 0.5, 1)
    signal += torch.randn_like(signal) * noise * (1 + _draw_uniform(count, 0, 2) ** 2 * signal.abs()).sqrt()
    photons = _draw_log_uniform(count, 0.4, 10) / strength**2
    dark_level = _draw_log_uniform(count, 0.01, 0.5)
    counted = (_draw_flags(count, 0.07) & ~stained).view(-1)
    rates = ((signal + dark_level).clamp(0, 100) * photons)[counted]
    signal[counted] = torch.poisson(rates) / photons[counted] - dark_level[counted]
    levels = _draw_log_uniform(count, 8, 100)
    signal = torch.where(_draw_flags(count, 0.15), (signal * levels).round() / levels, signal)
    low = torch.where(_draw_flags(count, 0.1) & ~stained, _draw_uniform(count, -0.05, 0.1), -1e4)
    high = torch.where(_draw_flags(count, 0.08), _draw_uniform(count, 0.8, 2), 1e4)
    hot = _draw_flags(count, 0.05) & (torch.rand_like(signal) < 1e-4)
    return signal.clamp(low, high) + hot * _draw_log_uniform(count, 5, 1000)
