"""The scores from a dense overlap table and SciPy's distance transform."""

import numpy as np
from scipy import ndimage, optimize


def compute_scores(truth, found):
    true_masks, found_masks = ([image == 0] + [image == i for i in np.unique(image) if i] for image in (truth, found))
    table = np.array([[np.sum(t & f) for f in found_masks] for t in true_masks])
    iou = (table / np.maximum(table.sum(0) + table.sum(1)[:, None] - table, 1))[1:, 1:]
    match_counts = np.array(
        [(iou >= s)[optimize.linear_sum_assignment(iou < s)].sum() for s in np.linspace(0.5, 0.95, 10)]
    )
    object_count = sum(iou.shape)
    same_truth, same_found = (np.equal.outer(a.ravel(), a.ravel())[np.triu_indices(a.size, 1)] for a in (truth, found))
    true_indices, found_indices = table.argmax(0)[1:], table.argmax(1)[1:]
    dice, nsd, hausdorff = [], [], []
    for mask, true_index in zip(found_masks[1:], true_indices, strict=True):
        if not true_index:
            dice.append(0)
            nsd.append(1)
            continue
        window = ndimage.find_objects((mask | true_masks[true_index]).astype(int))[0]
        found_mask, true_mask = mask[window], true_masks[true_index][window]
        distance = ndimage.distance_transform_edt(true_mask) + ndimage.distance_transform_edt(~true_mask)
        dice.append(2 * np.sum(found_mask & true_mask) / (found_mask.sum() + true_mask.sum()))
        nsd.append(distance[found_mask ^ true_mask].sum() / distance[found_mask | true_mask].sum())
        hausdorff.append(np.max(distance * (found_mask ^ true_mask)))
    return {
        "f1": 2 * match_counts[0] / object_count if object_count else 1,
        "map": np.mean(match_counts / (object_count - match_counts)) if object_count else 1,
        "ri": np.mean(same_truth == same_found),
        "ji": np.sum(same_truth == same_found) / max(np.sum(~(same_truth & same_found)), 1),
        "split": sum(np.sum(true_indices == k) > 1 for k in range(1, len(true_masks))),
        "merged": sum(np.sum(found_indices == k) > 1 for k in range(1, len(found_masks))),
        "added": np.sum(true_indices == 0),
        "missing": np.sum(found_indices == 0),
        "object_dice": np.mean(dice or 0),
        "nsd": np.mean(nsd or 1),
        "hausdorff": np.mean(hausdorff or 128),
    }
