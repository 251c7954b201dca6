"""A class-weighted support vector machine, solved for a whole grid of C and gamma at once.

This is sequential minimal optimisation with second-order pair selection (Fan, Chen and Lin 2005), on the
signed duals a = alpha * y. They sum to zero, so adding f(x) + f(x') to a kernel changes only the intercept.
Both kernels can therefore be made from squared distances d, with a zero diagonal: exp(-gamma d) - 1, which
keeps its precision for very wide kernels, and -d / 2 for the linear one.
"""

import numpy as np

from bids_wmclass.compute import Array, inlined, kernel

LINEAR = 0.0
"""The gamma that stands for the linear kernel."""

TOLERANCE = 1e-3  # as in libsvm
_AT_BOUND = 1e-12  # of a dual's range
_NO_OVERLAP = 30.0  # beyond this gamma * d, exp(-gamma d) is lost in rounding
_PATIENCE = 100  # times the limit, for a first cost, which starts cold
_INDEX_BITS = (1 << 16) - 1
_NOBODY = -(1 << 63)


def kernel_values(distances: Array, gamma: float) -> Array:
    """The kernel as the solver defines it, for prediction."""
    return -0.5 * distances if gamma == LINEAR else np.expm1(-gamma * distances)


@inlined
def similarity(distance: float, gamma: float) -> float:
    """`kernel_values` to about 1e-10, in arithmetic that vectorises: a short series, then eight squarings."""
    x = max(-gamma * distance, -_NO_OVERLAP) / 256
    u = x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))
    for _ in range(8):
        u *= 2 + u
    return -0.5 * distance if gamma == LINEAR else u


@inlined
def _key(value: float, index: int) -> int:
    """An integer that sorts like `value` and carries `index`: a maximum of these vectorises, an argmax does not."""
    bits = np.float64(value).view(np.int64)
    return int(((bits ^ ((bits >> 63) & ~_NOBODY)) & ~_INDEX_BITS) | index)


@inlined
def set_bounds(signs: Array, cost: float, lower: Array, upper: Array) -> None:
    """Give each class half of the total cost, like scikit-learn's "balanced"."""
    n = len(signs)
    cases = 0
    for i in range(n):
        cases += signs[i] > 0
    for i in range(n):
        upper[i] = cost * n / (2 * cases) if signs[i] > 0 else 0.0
        lower[i] = 0.0 if signs[i] > 0 else -cost * n / (2 * (n - cases))


@inlined
def set_errors(gram: Array, signs: Array, duals: Array, errors: Array) -> None:
    for i in range(len(signs)):
        fitted = 0.0
        for j in range(len(signs)):
            fitted += gram[i, j] * duals[j]
        errors[i] = signs[i] - fitted


@kernel
def optimise(gram: Array, duals: Array, errors: Array, lower: Array, upper: Array, limit: int) -> int:
    """Improve `duals` and their `errors` in place. Returns the steps taken, `limit` if it did not converge."""
    n = len(duals)
    i = j = 0
    step = 0.0
    for steps in range(limit):
        best = _NOBODY
        for t in range(n):
            error = errors[t] - step * (gram[i, t] - gram[j, t])
            errors[t] = error
            best = max(best, _key(error if duals[t] < upper[t] else -np.inf, t))
        i = best & _INDEX_BITS
        largest = errors[i]
        best = 0
        for t in range(n):
            gap = largest - errors[t]
            gain = gap * gap / max(-gram[i, t], 1e-20)
            best = max(best, _key(gain, t) if (gap > TOLERANCE) & (duals[t] > lower[t]) else 0)
        if best == 0 or steps == limit - 1:
            return steps + (best != 0)
        j = best & _INDEX_BITS
        rise, fall = upper[i] - duals[i], duals[j] - lower[j]
        step = min((largest - errors[j]) / max(-2 * gram[i, j], 1e-20), rise, fall)
        duals[i] = upper[i] if step == rise else duals[i] + step
        duals[j] = lower[j] if step == fall else duals[j] - step
    return limit


@inlined
def _intercept(duals: Array, errors: Array, lower: Array, upper: Array) -> float:
    """With every dual at a bound a whole range is optimal, and this is its middle."""
    total, free, at_least, at_most = 0.0, 0, -np.inf, np.inf
    for i in range(len(duals)):
        slack = _AT_BOUND * (upper[i] - lower[i])
        if duals[i] <= lower[i] + slack:
            at_least = max(at_least, errors[i])
        elif duals[i] >= upper[i] - slack:
            at_most = min(at_most, errors[i])
        else:
            total += errors[i]
            free += 1
    return total / free if free else (at_least + at_most) / 2


@inlined
def _best_multiple(signs: Array, duals: Array, errors: Array) -> float:
    """The multiple of `duals` with the best objective, bounds aside."""
    linear = quadratic = 0.0
    for i in range(len(signs)):
        linear += duals[i] * signs[i]
        quadratic += duals[i] * (signs[i] - errors[i])
    return linear / max(quadratic, 1e-300)


@inlined
def _multiply(signs: Array, duals: Array, errors: Array, factor: float) -> None:
    for i in range(len(signs)):
        duals[i] *= factor
        errors[i] = signs[i] - factor * (signs[i] - errors[i])


@kernel
def solve_grid(
    distances: Array,
    signs: Array,
    gammas: Array,
    costs: Array,
    limit: int,
    decisions: Array,
    last_duals: Array,
) -> float:
    """Fit every gamma and every cost, each cost starting from the solution of the one below it.

    Args:
        distances: Squared distances from the training rows, then the held-out rows, to the training rows.
        signs: +1 or -1 for each training row.
        limit: Steps allowed for one fit. Where they run out, that cost and those above it are passed over.
            The first cost never is.
        decisions: Gammas by costs by held-out rows; written to, except for the fits passed over.
        last_duals: Receives the duals of the last fit.

    Returns:
        The intercept of the last fit.
    """
    rows, n = distances.shape
    gram = np.empty((rows, n))
    duals, errors, lower, upper = last_duals, np.empty(n), np.empty(n), np.empty(n)
    fitted = np.empty(rows - n)
    intercept = 0.0
    flat_gram, flat_distances = gram.reshape(-1), distances.reshape(-1)
    for g, gamma in enumerate(gammas):
        for t in range(rows * n):
            flat_gram[t] = similarity(flat_distances[t], gamma)
        # The classes' bounds have equal sums, so all duals at their bounds is feasible, and optimal at a low cost.
        set_bounds(signs, costs[0], lower, upper)
        for i in range(n):
            duals[i] = lower[i] + upper[i]
        set_errors(gram, signs, duals, errors)
        _multiply(signs, duals, errors, min(1.0, _best_multiple(signs, duals, errors)))
        for c in range(len(costs)):
            factor = 1.0
            if c > 0:
                ratio = costs[c] / costs[c - 1]
                for i in range(n):
                    lower[i] *= ratio
                    upper[i] *= ratio
                if _best_multiple(signs, duals, errors) > (1 + ratio) / 2:
                    factor = ratio
                    _multiply(signs, duals, errors, factor)
            steps = optimise(gram, duals, errors, lower, upper, limit if c > 0 else _PATIENCE * limit)
            intercept = _intercept(duals, errors, lower, upper)
            if c > 0 and steps == limit:
                break
            for t in range(rows - n):
                if steps > 0 or c == 0:
                    total = 0.0
                    for j in range(n):
                        total += gram[n + t, j] * duals[j]
                    fitted[t] = total
                else:
                    fitted[t] *= factor
                decisions[g, c, t] = fitted[t] + intercept
    return intercept
