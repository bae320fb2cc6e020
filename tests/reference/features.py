"""The features of regions and pairs, and their merging, in float64."""

import numpy as np

_RELATIVE_COUNT = 13  # the leading features are compared with the population's
_ABSOLUTE = slice(4, None)  # chroma varies too much between laboratories to be used by itself
LOG_AREA, _CERTAINTY, _BORDER = 4, 12, 13
_PRIOR_WEIGHT = 30.0  # in working pixels: one or two nuclei say little about the spread
_PRIOR_SPREAD = 0.3


def measure_regions(sums, contact_lengths):
    """Return the (k, n) measurements of the rows of `sums`, whose regions touch others along `contact_lengths`."""
    area = np.maximum(sums[:, 0], 1)
    means = sums[:, 1:20].T / area
    y, x, yy, xy, xx, vote_y, vote_x, vote_square, logit, certainty, error, radius, contact = means[:13]
    stain, stain_square, deviation, local, *chroma = means[13:]
    border, free_edge = sums[:, 20:22].T
    edge_drop, edge_step, edge_square, *edge_chroma = sums[:, 22:].T / (free_edge + 1)
    yy, xy, xx = yy - y * y + 1 / 12, xy - x * y, xx - x * x + 1 / 12
    ellipse = np.sqrt(yy * xx - xy * xy)
    side, perimeter, deviation = np.sqrt(area), border + free_edge + contact_lengths + 1e-6, deviation + 1e-6
    logarithms = np.log(
        [
            area,
            np.maximum(stain, 0) + 0.1,
            np.sqrt(np.maximum(stain_square - stain**2, 0)) / deviation + 0.1,
            np.maximum(edge_step / deviation, 0) + 0.2,
            np.maximum(logit, 0) + 0.3,
            (yy + xx) / (2 * ellipse),
            4 * np.pi * ellipse / area,
            perimeter / (4 * side),
            np.maximum(vote_square - vote_y**2 - vote_x**2, 0) + 0.05,
            np.hypot(vote_y - y, vote_x - x) / side + 0.02,
            deviation + 0.01,
            edge_drop + 0.3,
        ]
    )
    evenness = edge_step / np.sqrt(edge_square + 1e-12)
    relative = [*chroma, *np.multiply(edge_chroma, 3), *logarithms[:5], local, evenness, error, certainty]
    return np.array([*relative, border / perimeter, contact_lengths / perimeter, radius, contact, *logarithms[5:]])


def measure_population(regions):
    """Return the means and then the spreads of the leading measurements, over the large, confident, whole regions."""
    values = measure_regions(regions.sums[1:], _measure_contact_lengths(regions)[1:])
    weights = regions.areas[1:] * np.maximum(values[_CERTAINTY], 0.05) ** 3 / (1 + 30 * values[_BORDER])
    values, total = values[:_RELATIVE_COUNT], weights.sum() + 1e-9
    means = (values * weights).sum(axis=1) / total
    scatter = ((values - means[:, None]) ** 2 * weights).sum(axis=1)
    return np.concatenate([means, np.sqrt((scatter + _PRIOR_WEIGHT * _PRIOR_SPREAD**2) / (total + _PRIOR_WEIGHT))])


def describe_regions(regions, population):
    """Return one row of features for each of the regions 1..n."""
    values = measure_regions(regions.sums[1:], _measure_contact_lengths(regions)[1:])
    means, spreads = population.reshape(2, -1, 1)
    differences = values[:_RELATIVE_COUNT] - means
    context = np.vstack([means[_ABSOLUTE], np.log(spreads[_ABSOLUTE])]).repeat(values.shape[1], axis=1)
    return np.vstack([values[_ABSOLUTE], differences, np.arcsinh(differences / spreads), context]).T


def describe_pairs(regions, population):
    """Return the (smaller, larger) regions of each pair, and the features of both, of their union and of their edge."""
    areas, pairs = regions.areas, regions.pairs
    pairs = np.where((areas[pairs[:, 0]] > areas[pairs[:, 1]])[:, None], pairs[:, ::-1], pairs)
    sums, lengths, length = regions.sums[pairs.T], _measure_contact_lengths(regions)[pairs.T], regions.contacts[:, 0]
    parts = measure_regions(
        np.vstack([*sums, sums.sum(axis=0)]), np.hstack([*lengths, lengths.sum(axis=0) - 2 * length])
    )
    means, spreads = population.reshape(2, -1, 1)
    sizes = (parts[LOG_AREA] - means[LOG_AREA]).reshape(3, -1)
    jump, logit, contact, stain = regions.contacts[:, 1:].T / length
    smaller, larger = sums / sums[..., :1]
    edge = [
        np.log(length),
        np.log(jump + 0.1),
        np.log(np.hypot(*(smaller[:, 6:8] - larger[:, 6:8]).T) + 0.5),
        np.arcsinh(logit),
        contact,
        np.arcsinh((np.minimum(smaller[:, 14], larger[:, 14]) - stain) / larger[:, 16]),
    ]
    context = means[_CERTAINTY - 1 :].repeat(len(pairs), axis=1)
    features = [parts[_ABSOLUTE].reshape(-1, len(pairs)), sizes, np.arcsinh(sizes / spreads[LOG_AREA]), edge, context]
    return pairs, np.vstack(features).T


def _measure_contact_lengths(regions):
    return np.bincount(regions.pairs.ravel(), regions.contacts[:, 0].repeat(2), len(regions.sums))


def merge_pairs(regions, pairs, log_odds, max_fragment_area):
    """The new number of each region, the new sums, and the contact sums of each new pair."""
    targets = np.arange(len(regions.sums))
    for index in np.argsort(log_odds):
        if log_odds[index] > 0 or regions.areas[pairs[index, 0]] <= max_fragment_area:
            targets[pairs[index, 0]] = pairs[index, 1]
    while (targets[targets] != targets).any():
        targets = targets[targets]
    numbers, contacts = np.unique(targets, return_inverse=True)[1], {}
    for pair, row in zip(map(tuple, np.sort(numbers[regions.pairs]).tolist()), regions.contacts, strict=True):
        if pair[0] != pair[1]:
            contacts[pair] = contacts.get(pair, 0) + row
    return numbers, np.array([np.bincount(numbers, column) for column in regions.sums.T]).T, contacts
