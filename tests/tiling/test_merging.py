import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nucseg.core.criteria import Criteria
from nucseg.core.objects import Objects
from nucseg.tiling.merging import TileMerger, TileReport, find_overlaps, select_border_objects
from nucseg.tiling.plan import Plan

PLAN = Plan.for_image((40, 200), 40, 4, 100)


def merge_tiles(order, *views):
    """Each view lists the column ranges of the nuclei that one tile saw."""
    merger, seams, overhangs = TileMerger(PLAN, Criteria()), {}, {}
    for index in order:
        labels = np.zeros(PLAN.shape, np.int32)
        for label, (start, stop) in enumerate(views[index], 1):
            labels[10:20, start:stop] = label
        objects = Objects.from_labels(labels)
        merger.add(index, TileReport.from_objects(objects, 0))
        seams[index], overhangs[index] = select_border_objects(objects, PLAN, index)
    ids, _, _ = merger.assign_ids(find_overlaps(PLAN, seams.get, overhangs.get, index) for index in order)
    return sorted((int(id_), views[tile][k]) for tile in ids for k, id_ in enumerate(ids[tile]) if id_)


@pytest.mark.parametrize(
    ("left", "right", "kept"),
    [
        ([(90, 110)], [(90, 110)], [(90, 110)]),  # exactly on the seam
        ([(89, 109)], [(90, 111)], [(89, 109)]),  # each takes it for its own
        ([(91, 111)], [(89, 110)], [(89, 110)]),  # each takes it for the other's
        ([(84, 100), (100, 116)], [(85, 117)], [(84, 100), (100, 116)]),  # a pair, or one
        ([(80, 101)], [(100, 120)], [(80, 101), (100, 120)]),  # neighbours that share an edge
        ([(100, 112)], [], []),  # the tile that sees it best finds nothing
    ],
)
def test_disagreeing_tiles_neither_lose_nor_duplicate_a_nucleus(left, right, kept):
    for order in itertools.permutations(range(2)):
        assert merge_tiles(order, left, right) == list(enumerate(kept, 1))


@given(
    st.lists(st.integers(1, 150), min_size=2, max_size=3).map(tuple),
    st.integers(32, 100),
    st.sampled_from([4, 12, 28]),
)
def test_cells_cover_each_pixel_once_and_windows_begin_aligned(shape, side, alignment):
    if len(shape) == 2:
        plan = Plan.for_image(shape, 2 * alignment, alignment, side)
    else:
        plan = Plan.for_volume(
            shape, (alignment, *[2 * alignment] * 2), (alignment // 2, alignment, alignment), 0, side
        )
    cover = np.zeros(shape, int)
    for index, cell in enumerate(plan):
        cover[cell.to_slices()] += 1
        assert cell == plan.get_cell(index)
        assert plan.find_cells(cell) == [index]
        assert not np.remainder(plan.get_window(index).start, plan.alignment).any()
    assert all(0 in plan.find_neighbours(other) for other in plan.find_neighbours(0))
    assert (cover == 1).all()


@pytest.mark.parametrize("shape", [(512, 2048, 2048), (20, 5000, 3000), (3000, 300, 200), (100, 300, 300)])
def test_default_blocks_fit_the_budget_and_a_small_volume_is_one_block(shape):
    plan = Plan.for_volume(shape, (12, 36, 36), (4, 9, 9), 3e7, None)
    sizes = [np.prod(plan.get_window(index).shape) for index in range(len(plan))]
    assert max(sizes) <= 3e7
    assert sum(sizes) < 1.9 * np.prod(shape)
    assert (len(plan) == 1) == (np.prod(shape) <= 3e7)
