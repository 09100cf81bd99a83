"""Logistic regression on rows that are too many to build: they stay a product of two matrices.

scikit-learn needs the rows, which take 30 bytes for each subword of each message. It also has no
fixed offsets, which learning from corrections needs.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse, special
from sklearn.linear_model import LogisticRegression
from sklearn.utils import compute_sample_weight

from flagger.decode.spans import Ints
from flagger.model.kernel import Doubles

# The search ends when the gradient is this share of its first length.
_TOLERANCE = 1e-3
_MOST_STEPS = 50
_FLAT = 1e-6


def fit_factored(
    regression: LogisticRegression,
    terms: sparse.csr_array,
    parts: sparse.csr_array,
    rows: Ints,
    targets: NDArray[np.bool_],
) -> tuple[Doubles, float]:
    """Return the weights and intercept that `regression` would fit to `terms[rows] @ parts`."""
    costs, wanted = np.zeros(terms.shape[0]), np.zeros(terms.shape[0])
    costs[rows] = regression.C * compute_sample_weight(regression.class_weight, targets)
    wanted[rows] = targets
    return minimise_loss(terms, parts, costs, wanted, 0, regression.intercept_scaling)


def minimise_loss(
    terms: sparse.csr_array,
    parts: sparse.csr_array,
    costs: Doubles,
    targets: Doubles,
    offsets: Doubles | float,
    intercept_scaling: float,
) -> tuple[Doubles, float]:
    """Fit a ridge logistic regression with a cost, target probability and offset for each row."""
    precision = parts.dtype
    # Solving in units of each feature's rough curvature takes far fewer steps.
    squares = _squared(terms).T @ costs.astype(precision)
    squares = _squared(parts).T @ squares
    squares = np.append(squares, costs.sum() * intercept_scaling**2)
    units = 1 / np.sqrt(1 + 0.01 * squares)

    def margins(point: Doubles) -> Doubles:
        weights = (point * units).astype(precision)
        found: Doubles = terms @ (parts @ weights[:-1]) + intercept_scaling * weights[-1]
        return found

    def pull(amounts: Doubles, point: Doubles) -> Doubles:
        sums = parts.T @ (terms.T @ amounts.astype(precision))
        sums = np.append(sums, intercept_scaling * amounts.sum())
        found: Doubles = (sums + point * units) * units
        return found

    def loss_and_gradient(point: Doubles) -> tuple[float, Doubles]:
        logits, weights = margins(point) + offsets, point * units
        loss = weights @ weights / 2 + costs @ log_loss(logits, targets)
        return loss, pull(costs * (special.expit(logits) - targets), point)

    at, curvatures = None, costs

    def hessian_times(point: Doubles, direction: Doubles) -> Doubles:
        nonlocal at, curvatures
        if at is None or not np.array_equal(at, point):
            chances = special.expit(margins(point) + offsets)
            at, curvatures = point.copy(), costs * chances * (1 - chances)
        return pull(curvatures * margins(direction), direction)

    start = np.zeros(len(units))
    slope = np.linalg.norm(loss_and_gradient(start)[1])
    if slope < _FLAT:
        return start[:-1], 0.0
    options = {"gtol": _TOLERANCE * slope, "maxiter": _MOST_STEPS}
    options |= {"initial_trust_radius": slope, "max_trust_radius": 1e3 * slope + 1}
    found = optimize.minimize(
        loss_and_gradient, start, method="trust-ncg", jac=True, hessp=hessian_times, options=options
    )
    weights = found.x * units
    return weights[:-1], float(intercept_scaling * weights[-1])


def log_loss(logits: Doubles, targets: Doubles) -> Doubles:
    """Return each row's cross-entropy."""
    losses: Doubles = np.logaddexp(0, logits) - targets * logits
    return losses


def _squared(matrix: sparse.csr_array) -> sparse.csr_array:
    """Unlike `power`, this does not copy the indices."""
    return sparse.csr_array((matrix.data**2, matrix.indices, matrix.indptr), matrix.shape)
