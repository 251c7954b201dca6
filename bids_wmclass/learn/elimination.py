"""Recursive feature elimination for a kernel SVM (Guyon et al. 2002; Rakotomamonjy 2003)."""

import numpy as np

from bids_wmclass.compute import Array, kernel
from bids_wmclass.learn.solver import LINEAR, optimise, set_bounds, set_errors, similarity
from bids_wmclass.learn.tuning import gammas_of, step_limit

# The centre of bagging's grid. The width is in units of the square root of the number of features.
COST = 4.0
WIDTH = 2**0.5


def elimination_order(
    features: Array, signs: Array, *, linear: bool, cost: float = COST, width: float = WIDTH
) -> Array:
    """The columns, the last survivor first.

    Each round fits the SVM and removes the feature whose absence changes a'Ka least, with the duals a held fixed.
    """
    gamma = LINEAR if linear else float(gammas_of(np.array(width)))
    columns = np.array(features.T, dtype=np.float64, order="C")
    return _eliminate(columns, signs, gamma, float(cost), step_limit(len(signs)))


@kernel
def _eliminate(columns: Array, signs: Array, unit_gamma: float, cost: float, limit: int) -> Array:
    count, n = columns.shape
    order = np.arange(count)
    distances, gram = np.zeros((n, n)), np.empty((n, n))
    for f in range(count):
        add_feature(distances, columns[f], 1.0)
    duals, errors, lower, upper = np.zeros(n), np.empty(n), np.empty(n), np.empty(n)
    set_bounds(signs, cost, lower, upper)
    # Pairs of support vectors, listed flat so that the inner loop is long enough to vectorise.
    first, second = np.empty(n * n // 2, dtype=np.uint32), np.empty(n * n // 2, dtype=np.uint32)
    products, apart, without = np.empty(n * n // 2), np.empty(n * n // 2), np.empty(n * n // 2)
    for left in range(count, 1, -1):
        gamma = unit_gamma / left
        for i in range(n):
            for j in range(n):
                gram[i, j] = similarity(distances[i, j], gamma)
        set_errors(gram, signs, duals, errors)
        optimise(gram, duals, errors, lower, upper, limit)
        pairs, margin = 0, 0.0
        for i in range(n):
            for j in range(i):
                if duals[i] * duals[j] != 0:
                    first[pairs], second[pairs] = i, j
                    products[pairs], apart[pairs] = duals[i] * duals[j], distances[i, j]
                    margin += products[pairs] * gram[i, j]
                    pairs += 1
        weakest, least = 0, np.inf
        for position in range(left):
            column = columns[order[position]]
            for pair in range(pairs):
                without[pair] = apart[pair] - (column[first[pair]] - column[second[pair]]) ** 2
            changed = 0.0
            for pair in range(pairs):
                changed += products[pair] * similarity(without[pair], gamma)
            if abs(changed - margin) <= least:
                weakest, least = position, abs(changed - margin)
        add_feature(distances, columns[order[weakest]], -1.0)
        order[weakest], order[left - 1] = order[left - 1], order[weakest]
    return order


@kernel
def add_feature(distances: Array, column: Array, sign: float) -> None:
    """Add one feature's squared differences to `distances`, or with `sign` -1 take them away."""
    for i in range(distances.shape[0]):
        for j in range(distances.shape[1]):
            distances[i, j] += sign * (column[i] - column[j]) ** 2
