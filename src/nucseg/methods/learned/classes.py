"""Assign nuclei to a model's classes by their shape, texture and intensity in every channel."""

from dataclasses import replace

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.core.errors import NucsegError
from nucseg.core.model import ModelData
from nucseg.core.objects import Objects
from nucseg.core.segmentation import Segmentation
from nucseg.methods.learned.normalize import resample_image
from nucseg.methods.learned.propose import compute_step
from nucseg.ops.filtering import mix_and_bin, smooth_gaussian

_STAIN_FEATURE_COUNT = 12
_FINE_SIGMA, _COARSE_SIGMA, _SURROUNDING_SIGMA = 0.5, 1.5, 4.0  # in working pixels


def classify_nuclei(image: np.ndarray, result: Segmentation, model: ModelData | None) -> Segmentation:
    """Return `result` with class probabilities, if `model` has classes. `image` is (Y, X, C) or (Z, Y, X, C)."""
    if model is None or model.adaptation is None or not model.class_names:
        return result
    classifier = model.adaptation.classifier
    if len(classifier) != count_features(image.shape[-1]) + 1:
        raise NucsegError(
            f"the model's classes were trained on images of {model.channels} channels, "
            f"but this one has {image.shape[-1]}"
        )
    features = np.zeros((result.count, len(classifier) - 1))
    if result.count and result.labels.ndim == 2:
        features = describe_nuclei(image, result.appearance, result.labels, result.count)
    elif result.count:
        # Each nucleus is described on the plane where it is largest.
        areas = np.array([np.bincount(plane.ravel(), minlength=result.count + 1)[1:] for plane in result.labels])
        planes = areas.argmax(axis=0)
        for z in np.unique(planes):
            features[planes == z] = describe_nuclei(image[z], result.appearance, result.labels[z], result.count)[
                planes == z
            ]
    probabilities = compute_class_probabilities(features, classifier).astype(np.float32)
    return replace(result, class_names=model.class_names, class_probabilities=probabilities)


def count_features(channel_count: int) -> int:
    return _STAIN_FEATURE_COUNT + 2 * channel_count * (channel_count > 1)


def compute_class_probabilities(features: np.ndarray, classifier: np.ndarray) -> np.ndarray:
    # Unlike BLAS, this sum gives a row the same bits whatever the other rows are.
    logits = (features[:, :, None] * classifier[:-1]).sum(axis=1) + classifier[-1]
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def describe_nuclei(image: np.ndarray, appearance: Appearance, labels: np.ndarray, count: int) -> np.ndarray:
    """Return a row of features for each of the 2D `labels` 1..`count`; zeros for those that are absent."""
    step = compute_step(appearance.diameter)
    pitch = max(step / 2, min(step, 1))
    pixels = resample_image(image, pitch)
    stain = (mix_and_bin(pixels, appearance.stain, 1, appearance.veil) - appearance.background) / appearance.contrast
    nuclei = Objects.from_labels(labels)
    rows = np.repeat(nuclei.runs[:, 0], nuclei.lengths)
    columns = np.arange(len(rows)) + np.repeat(nuclei.runs[:, 2] - np.cumsum(nuclei.lengths), nuclei.lengths)
    indices = ((rows + 0.5) // pitch * stain.shape[1] + (columns + 0.5) // pitch).astype(np.intp)
    starts, areas = np.cumsum(nuclei.areas) - nuclei.areas, nuclei.areas

    def compute_means(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, starts, dtype=float) / areas

    def sample_plane(plane: np.ndarray, sigma: float) -> np.ndarray:
        smoothed = smooth_gaussian(np.ascontiguousarray(plane, np.float32), round(sigma * step / pitch, 1))
        return smoothed.take(indices, mode="clip")

    y, x = (values - np.repeat(compute_means(values), areas) for values in (rows, columns))
    yy, xy, xx = compute_means(y * y) + 1 / 12, compute_means(x * y), compute_means(x * x) + 1 / 12
    ellipse = np.sqrt(yy * xx - xy * xy)
    # The squared radius is 0 at the centroid and 1 on the ellipse with the same moments.
    radius = y * y * np.repeat(xx, areas) - 2 * x * y * np.repeat(xy, areas) + x * x * np.repeat(yy, areas)
    radius /= np.repeat(4 * ellipse**2, areas)
    raw, fine, coarse = (
        stain.take(indices, mode="clip"),
        sample_plane(stain, _FINE_SIGMA),
        sample_plane(stain, _COARSE_SIGMA),
    )
    mean = compute_means(fine)
    level, centred = np.maximum(mean, 0) + 0.1, fine - np.repeat(mean, areas)
    spread = np.sqrt(compute_means(centred**2)) + 0.01
    relative_areas = areas / (np.pi / 4 * appearance.diameter**2)
    features = [
        np.log(relative_areas),
        np.arccosh(np.maximum((yy + xx) / (2 * ellipse), 1)),
        np.sqrt(np.maximum(4 * np.pi * ellipse / areas - 1, 0)),
        np.log(level),
        np.log(level * relative_areas),
        np.log(np.maximum(np.maximum.reduceat(fine, starts), 0) + 0.1),
        np.log(spread / level),
        compute_means(np.tanh(centred / np.repeat(spread + 0.05 * level, areas))),  # a robust skewness
        np.log(compute_means(np.abs(raw - fine)) / level + 0.005),
        np.log(compute_means(np.abs(fine - coarse)) / level + 0.005),
        compute_means(centred * radius) / level,
        compute_means(sample_plane(stain, _SURROUNDING_SIGMA)) / level,
    ]
    for channel in np.moveaxis(pixels, -1, 0) if image.shape[2] > 1 else ():
        for values in (channel.take(indices, mode="clip"), sample_plane(channel, _SURROUNDING_SIGMA)):
            features.append(np.arcsinh(20 * compute_means(values) / appearance.contrast))
    table = np.zeros((count, len(features)))
    table[nuclei.ids - 1] = np.transpose(features)
    return table
