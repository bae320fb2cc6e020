import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import bregman as reference

import nucseg_core
from nucseg.core.threads import use_threads
from nucseg.ops import split_bregman as solver
from nucseg.ops.split_bregman import Solution, initialize_from_coarse, solve_local_mask, solve_split_bregman

PROBLEMS = [((24, 31), None), ((7, 12, 13), (3.0, 1.0, 1.0))]


def make_blob_cost(shape, seed=0):
    radius = np.linalg.norm(
        [(axis - size / 2) / size for axis, size in zip(np.indices(shape), shape, strict=True)], axis=0
    )
    return (np.where(radius < 0.35, -1, 1) + np.random.default_rng(seed).normal(0, 1.5, shape)).astype(np.float32)


@given(st.lists(st.integers(1, 19), min_size=2, max_size=3), st.integers(0, 99), st.sampled_from([0.5, 2, 10]))
def test_sweeps_match_the_reference(shape, seed, penalty):
    random = np.random.default_rng(seed)
    cost, start = random.normal(0, 1, shape).astype(np.float32), random.random(shape)
    spacing = tuple(random.uniform(1, 3, len(shape)))
    solution = solve_split_bregman(cost, Solution.from_phi(start), spacing=spacing, sweeps=6, penalty=penalty)
    np.testing.assert_allclose(solution.phi, reference.solve_split_bregman(cost, start, 6, penalty, spacing), atol=1e-4)


@pytest.mark.parametrize(("shape", "spacing"), PROBLEMS)
def test_every_start_reaches_the_minimum_of_an_independent_solver(shape, spacing):
    cost = make_blob_cost(shape)
    best = reference.solve_primal_dual(cost, spacing)
    for start in (np.zeros(shape), np.ones(shape), cost > 0, np.random.default_rng(1).random(shape)):
        solution = solve_split_bregman(
            cost, Solution.from_phi(start), spacing=spacing, tolerance=1e-5, max_sweeps=20000
        )
        assert reference.compute_energy(cost, solution.phi, spacing) == pytest.approx(
            reference.compute_energy(cost, best, spacing), abs=0.02
        )
        assert np.mean(solution.mask != (best > 0.5)) < 0.005


@pytest.mark.parametrize(("shape", "spacing"), PROBLEMS)
@pytest.mark.parametrize("tolerance", [0.1, 0.01])
def test_the_stopping_rule_bounds_the_excess_energy(shape, spacing, tolerance):
    cost = make_blob_cost(shape)
    solution = solve_split_bregman(cost, spacing=spacing, tolerance=tolerance)
    min_energy = reference.compute_energy(cost, solve_split_bregman(cost, spacing=spacing, sweeps=3000).phi, spacing)
    capped = solve_split_bregman(cost, spacing=spacing, tolerance=tolerance, max_sweeps=200)
    np.testing.assert_array_equal(capped.phi, solution.phi)
    assert reference.compute_energy(cost, solution.phi, spacing) - min_energy <= tolerance * (
        1 + reference.compute_energy(0, solution.phi, spacing)
    )


def test_max_sweeps_ends_the_run():
    cost = make_blob_cost((24, 31))
    solution = solve_split_bregman(cost, tolerance=0, max_sweeps=10)
    np.testing.assert_array_equal(solution.phi, solve_split_bregman(cost, sweeps=10).phi)


def test_resuming_equals_one_run():
    cost = make_blob_cost((24, 31))
    np.testing.assert_array_equal(
        solve_split_bregman(cost, solve_split_bregman(cost, sweeps=3), sweeps=4).phi,
        solve_split_bregman(cost, sweeps=7).phi,
    )


def test_fixed_sweeps_are_local():
    cost = make_blob_cost((80, 80))
    whole, crop = solve_split_bregman(cost, sweeps=4).phi, solve_split_bregman(cost[10:70, 20:], sweeps=4).phi
    np.testing.assert_array_equal(crop[12:-12, 12:], whole[22:58, 32:])


@pytest.mark.parametrize(("shape", "spacing"), PROBLEMS)
def test_builds_give_the_same_bits(shape, spacing, monkeypatch):
    expected = solve_split_bregman(make_blob_cost(shape), spacing=spacing).phi
    monkeypatch.setattr(solver, "bregman", nucseg_core.load("bregman", "baseline"))
    np.testing.assert_array_equal(solve_split_bregman(make_blob_cost(shape), spacing=spacing).phi, expected)


@pytest.mark.parametrize(("shape", "spacing"), [((1001, 900), (1.0, 1.0)), ((9, 301, 300), (2.0, 1.0, 1.0))])
def test_bands_of_any_number_give_the_mask_of_one_solve(shape, spacing):
    cost = make_blob_cost(shape) / 3
    for threads in (1, 2, 3):
        with use_threads(threads):
            mask = solve_local_mask(cost, cost < 0, spacing, 6)
        np.testing.assert_array_equal(mask, solve_split_bregman(cost, spacing=spacing, sweeps=6).mask)


def test_a_coarse_start_gets_closer_in_few_sweeps():
    cost = make_blob_cost((201, 259)) / 20
    cold, warm = solve_split_bregman(cost, sweeps=5), solve_split_bregman(cost, initialize_from_coarse(cost), sweeps=5)
    assert reference.compute_energy(cost, warm.phi) < reference.compute_energy(cost, cold.phi)
