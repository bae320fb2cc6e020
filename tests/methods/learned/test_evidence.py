import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import nucseg_core


def pool_cells(logits, stain, centre, spread):
    """The float64 reference."""
    bins = special.softmax(logits[..., :15].astype(float), axis=2)[..., 1:].reshape(-1, 2, 7)
    values = (np.pad(stain, (0, 3), "edge")[2::4, 2::4][: logits.shape[0], : logits.shape[1]].ravel() - centre) / spread
    values = (values / np.sqrt(0.5 + 0.5 * np.abs(values))).clip(-4, 4)
    presence = bins.sum(axis=2).clip(1e-3).T
    sums = [
        [
            *own**4 @ bins[:, index],
            sum(own**4),
            own.sum(),
            own.max(),
            sign * own**4 @ values,
            sum(abs(values)),
            own.size,
        ]
        for index, (own, sign) in enumerate(zip(presence, (1, -1), strict=True))
    ]
    return np.vstack([presence, bins[..., :2].sum(axis=(1, 2))]), sums


@pytest.mark.parametrize("variant", nucseg_core.VARIANTS)
@given(st.integers(0, 999), st.integers(1, 30), st.integers(1, 30))
def test_pool_cells(variant, seed, rows, columns):
    kernel, rng = nucseg_core.load("evidence", variant), np.random.default_rng(seed)
    shape = -(-rows // 4), -(-columns // 4)
    logits, stain = (
        6 * rng.standard_normal((*shape, 16), np.float32),
        9 * rng.standard_normal((rows, columns), np.float32),
    )
    presence, sums = np.empty((3, *shape), np.float32), np.zeros((2, len(kernel.pooled_columns)))
    kernel.pool_cells(logits, stain, 1, 2, presence, sums)
    expected_presence, expected_sums = pool_cells(logits, stain, 1, 2)
    np.testing.assert_allclose(presence.reshape(3, -1), expected_presence, atol=1e-4)
    np.testing.assert_allclose(sums, expected_sums, atol=1e-3)
