"""Sliding-window NCC, window by window in float64."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def extract_windows(image, shape, centre):
    patches = sliding_window_view(np.asarray(image, np.float64), shape).reshape(
        *np.subtract(image.shape, shape) + 1, -1
    )
    if centre:
        patches = patches - patches[..., :1]
        patches = patches - patches.mean(-1, keepdims=True)
    return patches


def compute_inverse_norms(image, shape, centre):
    norms = np.linalg.norm(extract_windows(image, shape, centre), axis=-1)
    return 1 / np.where(norms > 0, norms, np.inf)


def correlate(image, taps):
    return extract_windows(image, taps.shape, False) @ taps.astype(np.float64).ravel()


def compute_ncc(image, template, centre=True):
    products = (
        extract_windows(image, template.shape, centre) @ extract_windows(template, template.shape, centre).ravel()
    )
    return (
        products
        * compute_inverse_norms(image, template.shape, centre)
        * compute_inverse_norms(template, template.shape, centre)
    )


def compute_bank_scores(responses, mixtures):
    return np.tensordot(mixtures.astype(np.float64), responses.astype(np.float64), (0, 0))
