"""Simulated z-stacks of densely packed nuclei."""

import numpy as np

from nucseg.simulation.rendering import (
    draw_ellipsoids,
    generate_texture,
    record_fluorescence,
    separate_spheres,
    validate_ranges,
    validate_shape,
)


def simulate_organoid(
    shape: tuple[int, int, int] = (40, 128, 128),
    *,
    anisotropy: float = 3.0,
    diameter: float = 20,
    packing: float = 0.5,
    lumen: float = 0.0,
    size_spread: float = 0.12,
    elongation: float = 1.5,
    attenuation: float = 0.6,
    axial_blur: float = 2.0,
    texture: float = 0.15,
    noise: float = 0.04,
    seed: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Simulate a z-stack of an organoid, an ellipsoid of touching nuclei that fills the stack, and its true labels.

    Parameters
    ----------
    shape : (int, int, int)
        Planes, rows and columns.
    anisotropy : float
        The z step in pixels, so the spacing is ``(anisotropy, 1, 1)``.
    diameter : float
        The median diameter in pixels of the ball with a nucleus's volume.
    packing : float
        The nuclei's summed volume as a fraction of the tissue's. Above 0.4, most nuclei touch others.
    lumen : float
        The radius of an empty centre, as a fraction of the organoid's.
    size_spread, elongation, texture, noise : float
        As for `simulate`.
    attenuation : float
        The fraction of the signal that is lost from the first plane to the last.
    axial_blur : float
        The sigma of the point spread function along z, in pixels. In y and x it is 0.8.
    seed : int

    Returns
    -------
    image : ndarray of uint16
    labels : ndarray of int32
        0 is background and ids are 1..n.
    """
    from scipy import ndimage

    validate_shape(shape, 3)
    validate_ranges(
        anisotropy=(anisotropy, 0.5, 20), diameter=(diameter, 4, 200), packing=(packing, 0, 0.8), lumen=(lumen, 0, 0.9),
        size_spread=(size_spread, 0, 0.5), elongation=(elongation, 1, 3), attenuation=(attenuation, 0, 0.99),
        axial_blur=(axial_blur, 0, 50), texture=(texture, 0, 1), noise=(noise, 0, 10),
    )  # fmt: skip
    rng, spacing = np.random.default_rng(seed), np.array([anisotropy, 1, 1])
    middle = (np.array(shape) - 1) * spacing / 2
    semi_axes = np.maximum(middle - 0.6 * diameter, 1e-3)  # of the region that holds the centres
    inner_volume = np.prod(np.maximum(lumen * semi_axes - 0.4 * diameter, 0))
    count = round(packing * (np.prod(semi_axes + 0.4 * diameter) - inner_volume) / (diameter / 2) ** 3)
    radii = diameter / 2 * np.exp(size_spread * rng.standard_normal(count).clip(-2.5, 2.5))
    directions = rng.standard_normal((count, 3))
    centres = semi_axes * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    centres *= np.cbrt(rng.uniform(lumen**3, 1, (count, 1)))
    for _ in range(60):
        centres = separate_spheres(centres, radii)
        distances = np.linalg.norm(centres / semi_axes, axis=1, keepdims=True)
        centres *= distances.clip(lumen, 1) / distances
    stretches = np.log(elongation) * rng.random((count, 3))
    lengths = radii[:, None] * np.exp(stretches - stretches.mean(1, keepdims=True))
    axes = lengths[..., None] * np.linalg.qr(rng.standard_normal((count, 3, 3)))[0]
    labels, depth = draw_ellipsoids(shape, spacing.tolist(), centres + middle, axes, np.arange(1, count + 1))

    brightness = np.append(0, np.exp(rng.normal(0, texture, count))).astype(np.float32)
    signal = (
        brightness[labels]
        * (1 - 0.3 * depth**4)
        * generate_texture(shape, max(diameter / 7, 1.5) / spacing, texture, rng)
    )
    haze = ndimage.gaussian_filter(signal, diameter / 2 / spacing, truncate=2)
    signal = ndimage.gaussian_filter(signal, (axial_blur / anisotropy, 0.8, 0.8)) + 0.15 * haze
    signal *= np.geomspace(1, 1 - attenuation, shape[0], dtype=np.float32)[:, None, None]
    is_present = np.bincount(labels.ravel(), minlength=count + 1)[1:] > 0
    return record_fluorescence(signal, 1.0, noise, rng), np.append(0, np.cumsum(is_present)).astype(np.int32)[labels]
