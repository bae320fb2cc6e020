import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from reference import morphology as reference
from scipy.stats import norm

from nucseg.methods.convex.features import ObjectFeatures
from nucseg.ops.energies import Phases, compute_bayesian_cost, compute_bayesian_threshold, compute_chan_vese_cost

seeds = st.integers(0, 99)


def make_noisy_regions(seed):
    random = np.random.default_rng(seed)
    regions = random.integers(0, 4, (3, 12, 7), np.int32).repeat(3, -1)
    inside = random.random(regions.shape) < 0.4
    values = random.normal(regions * inside * 3, 0.5 + inside).astype(np.float32)
    return values, inside, regions, Phases.from_mask(values, inside, regions, 3)


@given(seeds)
def test_statistics_match_numpy(seed):
    values, inside, regions, phases = make_noisy_regions(seed)
    for region in (1, 2, 3):
        for phase in (0, 1):
            pixels = values[(regions == region) & (inside == phase)].astype(float)
            actual = [array[region, phase] for array in (phases.size, phases.mean, phases.sigma)]
            np.testing.assert_allclose(actual, [pixels.size, pixels.mean(), pixels.std()], atol=1e-9)


@given(seeds)
def test_chan_vese_cost_is_equation_4(seed):
    values, _, regions, phases = make_noisy_regions(seed)
    mean = phases.mean[regions]
    expected = 2 * (3 * (values - mean[..., 1]) ** 2 - 0.5 * (values - mean[..., 0]) ** 2)
    actual = compute_chan_vese_cost(values, phases, 2, regions, cap=50, kappa=(0.5, 3))
    np.testing.assert_allclose(actual, np.where(regions, expected.clip(-50, 50), 50), atol=1e-3)


@given(seeds)
def test_bayesian_cost_is_equation_5_with_the_other_sign(seed):
    values, _, regions, phases = make_noisy_regions(seed)
    phases = phases.with_min_sigma(0.1)
    mean, sigma = phases.mean[regions], phases.sigma[regions]
    likelihood = norm.logpdf(values.clip(mean[..., 0], mean[..., 1])[..., None], mean, sigma)
    expected = 2 * (likelihood[..., 0] - likelihood[..., 1])
    actual = compute_bayesian_cost(values, phases, 2, regions)
    np.testing.assert_allclose(actual[regions > 0], expected[regions > 0], atol=1e-3)


@given(st.floats(0.02, 0.4), st.floats(0.02, 0.4))
def test_the_cost_changes_sign_once_at_the_level(sigma0, sigma1):
    phases = Phases.from_values(5, 6, sigma0, sigma1)
    values = np.linspace(-20, 20, 4001, dtype=np.float32)
    level = compute_bayesian_threshold(phases)[1]
    is_unambiguous = abs(values - level) > 1e-3
    np.testing.assert_array_equal(
        (compute_bayesian_cost(values, phases, 1) < 0)[is_unambiguous], (values > level)[is_unambiguous]
    )


@given(seeds)
def test_objects_match_the_reference(seed):
    values, _, labels, _ = make_noisy_regions(seed)
    labels[1, 3:6, 4:9] = 4
    actual = ObjectFeatures.from_labels(labels, 4, values, values**2)
    table = np.column_stack(
        [actual.size, actual.centroid, actual.mean, actual.edge_step, actual.roughness, actual.border_fraction]
    )
    np.testing.assert_allclose(table, reference.measure_objects(labels, values, values**2), atol=1e-4)
