"""ReliefF for two classes: a feature scores by differing more from near misses than from near hits."""

from collections.abc import Sequence

import numpy as np

from bids_wmclass.compute import Array, kernel

NEIGHBOURS = 10
_TILE = 512  # columns whose rows fit the cache together


@kernel
def _tiles(features: Array, scales: Array) -> Array:
    """Each column times its scale, as tiles by rows by columns; padded with zeros."""
    rows, columns = features.shape
    tiles = np.zeros((-(-columns // _TILE), rows, _TILE), dtype=np.float32)
    for t in range(len(tiles)):
        part = slice(t * _TILE, (t + 1) * _TILE)
        for i in range(rows):
            row, scale = features[i, part], scales[part]
            for f in range(len(row)):
                tiles[t, i, f] = row[f] * scale[f]
    return tiles


@kernel
def _manhattan(tiles: Array) -> Array:
    """The lower triangle of the distances between rows."""
    rows = tiles.shape[1]
    distances = np.zeros((rows, rows))
    for t in range(len(tiles)):
        for i in range(rows):
            for j in range(i):
                total = np.float32(0)
                for f in range(tiles.shape[2]):
                    total += abs(tiles[t, i, f] - tiles[t, j, f])
                distances[i, j] += total
    return distances


@kernel
def _weighted_differences(tiles: Array, first: Array, second: Array, weights: Array) -> Array:
    """For each column, the sum over pairs of rows of weight times absolute difference."""
    sums = np.zeros((len(tiles), _TILE), dtype=np.float32)
    for t in range(len(tiles)):
        for pair in range(len(weights)):
            i, j, weight = first[pair], second[pair], weights[pair]
            for f in range(tiles.shape[2]):
                sums[t, f] += weight * abs(tiles[t, i, f] - tiles[t, j, f])
    return sums


def relieff_scores(
    features: Array, signs: Array, subsets: Sequence[Array], neighbours: int = NEIGHBOURS
) -> list[Array]:
    """The scores from each subset of the rows. Ranges and distances use no labels, and are taken once from all."""
    features = np.ascontiguousarray(features, dtype=np.float32)
    ranges = np.ptp(features, axis=0)
    tiles = _tiles(features, 1 / np.where(ranges > 0, ranges, np.inf))
    distances = _manhattan(tiles)
    distances += distances.T
    np.fill_diagonal(distances, np.inf)
    results = []
    for rows in subsets:
        pairs = _pair_weights(distances.take(rows, 0).take(rows, 1), signs[rows], neighbours)
        first, second = np.nonzero(pairs)
        sums = _weighted_differences(tiles, rows[first], rows[second], pairs[first, second].astype(np.float32))
        results.append(sums.ravel()[: features.shape[1]])
    return results


def _pair_weights(distances: Array, signs: Array, neighbours: int) -> Array:
    """What each pair's difference adds to a score, in the lower triangle."""
    weights = np.zeros_like(distances)
    for sign in (-1, 1):
        members = np.flatnonzero(signs == sign)
        nearest = members[np.argsort(distances[:, members], axis=1, kind="stable")[:, :neighbours]]
        hits = signs == sign
        counts = np.minimum(neighbours, len(members) - hits)
        shares = np.where(hits, -1, 1) / np.maximum(counts, 1) / len(signs)
        # In a small class a row is its own last neighbour; that lands on the diagonal, which is dropped.
        np.put_along_axis(weights, nearest, shares[:, None], axis=1)
    return np.tril(weights + weights.T, -1)
