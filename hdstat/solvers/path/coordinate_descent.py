"""The kernels of `solve_path`: coordinate descent on a Gram matrix, or on residuals.

The kernels up to `follow` keep the Gram matrix of a working set of columns, called its members. A
column becomes a member when it first violates its optimality condition, and stays one. Any other
column is read from X only if a bound on its gradient does not prove that its coefficient is zero.

Throughout, a "gradient" is that of minus the loss, on standardised columns, and weights sum to one.
A "pull" is the gradient that a coefficient would have at zero, with the others held fixed. A
"sweep" updates each coefficient once.

`fused` is the family's compiled loop over rows (see `Family`), or None for least squares, whose
Gram matrix is the exact Hessian. `groups` is None if each column is penalised by itself.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hdstat.core.jit import inner_kernel, kernel, lean_kernel

CONVERGED, EXHAUSTED, SATURATED, FULL = 0, 1, 2, 3
MEMORY = 5  # sweeps between extrapolations
_ROWS = 1024  # rows in a block that should stay in the cache


# numba compiles a kernel once alone and again inside each caller. Inlining skips the first of
# these.
_pasted = partial(kernel, _nrt=False, inline="always")


class Problem(NamedTuple):
    """The data, with a row of `columns` for each column of X, and the penalty."""

    columns: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray  # a GLM's known part of the predictor
    center: np.ndarray
    scale: np.ndarray
    factors: np.ndarray
    pieces: np.ndarray  # rows of (knot, level, bend), closed by an infinite knot
    ridge: float
    n_members: int  # the most that the working set can hold
    least_loss: float  # the saturated model's loss, which is subtracted from every loss


class Quadratic(NamedTuple):
    """A penalised quadratic in the members' coefficients. `size[0]` of them are in use."""

    # Four counts: the members, the members in the Cholesky factor, 1 if that factor is used and 0
    # if not, and the members whose rows of `gram` are filled in.
    size: np.ndarray
    gram: np.ndarray
    order: np.ndarray  # the members in the factor
    root: np.ndarray  # the upper Cholesky factor of their part of `gram`
    factors: np.ndarray
    beta: np.ndarray
    gradient: np.ndarray
    scratch: np.ndarray  # nine rows


class Working(NamedTuple):
    """The working set. Its arrays have spare room."""

    quadratic: Quadratic
    members: np.ndarray  # their columns in X
    Z: np.ndarray  # their standardised values, a row for each
    target: np.ndarray  # the gradient at zero, for least squares
    residual: np.ndarray
    weighted: np.ndarray  # room for the weighted residual
    variance: np.ndarray  # the rows' weights in the Hessian at beta
    gram_weights: np.ndarray  # the rows' weights when `gram` was last computed
    wasted_steps: np.ndarray  # the extra Newton steps that an outdated `gram` has cost


class Screen(NamedTuple):
    """For each non-member, the absolute gradient at one of a few stored past residuals."""

    seen: np.ndarray  # -inf for members and excluded columns
    norms: np.ndarray
    slot: np.ndarray  # the past residual at which each column was seen
    users: np.ndarray  # the number of columns that refer to each past residual
    residuals: np.ndarray
    ratio: np.ndarray  # |c| and |d| in the bound of `_check_outside`, for each past residual
    radius: np.ndarray


class Groups(NamedTuple):
    """Adjacent columns that are penalised by the norm of their coefficients.

    A span is the group's size at its first column, and 0 at the others.
    """

    column_spans: np.ndarray
    member_spans: np.ndarray
    history: np.ndarray  # the coefficients, then the gradients, of the last few sweeps
    system: np.ndarray  # room for `mix`


@inner_kernel
def _fill_gram(Z: np.ndarray, weights: np.ndarray, gram: np.ndarray, first: int, size: int) -> None:
    """Compute the rows and columns from `first` on, in tiles of two by four."""
    for a in range(first, size):
        for b in range(a + 1):
            gram[a, b] = 0.0
    last = size - 1
    for start in range(0, len(weights), _ROWS):
        rows = slice(start, start + _ROWS)
        w = weights[rows]
        for a in range(first, size, 2):
            u, v = Z[a, rows], Z[min(a + 1, last), rows]
            for b in range(0, min(a + 2, size), 4):
                z0, z1 = Z[b, rows], Z[min(b + 1, last), rows]
                z2, z3 = Z[min(b + 2, last), rows], Z[min(b + 3, last), rows]
                u0 = u1 = u2 = u3 = v0 = v1 = v2 = v3 = 0.0
                for i in range(len(w)):
                    s, t = w[i] * u[i], w[i] * v[i]
                    u0, u1, u2, u3 = u0 + s * z0[i], u1 + s * z1[i], u2 + s * z2[i], u3 + s * z3[i]
                    v0, v1, v2, v3 = v0 + t * z0[i], v1 + t * z1[i], v2 + t * z2[i], v3 + t * z3[i]
                upper, lower = (u0, u1, u2, u3), (v0, v1, v2, v3)
                for k in range(4):
                    if b + k <= a:
                        gram[a, b + k] += upper[k]
                    if b + k <= a + 1 <= last:
                        gram[a + 1, b + k] += lower[k]
    for a in range(first, size):
        for b in range(a):
            gram[b, a] = gram[a, b]


@inner_kernel
def _piece(size: float, alpha: float, pieces: np.ndarray) -> int:
    k = 0
    while k + 2 < len(pieces) and size >= alpha * pieces[k + 1, 0]:
        k += 1
    return k


@inner_kernel
def _downhill(
    size: float, pull: float, curvature: float, alpha: float, pieces: np.ndarray
) -> float:
    """Go from `size` to the nearest minimum of ``curvature t² / 2 - pull t + P(t)``, t >= 0."""
    k = _piece(size, alpha, pieces)
    rising = (curvature + pieces[k, 2]) * size + alpha * pieces[k, 1] < pull
    while k >= 0:
        bend, net = curvature + pieces[k, 2], pull - alpha * pieces[k, 1]
        low = alpha * pieces[k, 0]
        if rising and (k + 2 == len(pieces) or bend * alpha * pieces[k + 1, 0] > net):
            return max(net / bend, low) if bend > 0 else low
        if not rising and bend * low < net:
            high = alpha * pieces[k + 1, 0] if k + 2 < len(pieces) else size
            return min(net / bend, high) if bend > 0 else min(size, high)
        k += 1 if rising else -1
    return 0.0


@inner_kernel
def _shrinkage(
    square: float, overlap: float, curvature: float, alpha: float, pieces: np.ndarray, ridge: float
) -> float:
    """Return the factor that turns a group's pull into its updated coefficients.

    `square` is the pull's squared norm, and `overlap` its inner product with the present
    coefficients.
    """
    if square == 0:
        return 0.0
    pull = math.sqrt(square)
    start = max(overlap, 0.0) / pull
    return _downhill(start, pull, curvature + alpha * ridge, alpha, pieces) / pull


@inner_kernel
def _charge(size: float, alpha: float, pieces: np.ndarray, ridge: float) -> tuple[float, float]:
    """Return the penalty on a coefficient of some `size`, and its slope."""
    last, total = _piece(size, alpha, pieces), alpha * ridge * size * size / 2
    for k in range(last + 1):
        low, high = alpha * pieces[k, 0], size if k == last else alpha * pieces[k + 1, 0]
        total += (high - low) * (alpha * pieces[k, 1] + pieces[k, 2] * (high + low) / 2)
    return total, alpha * pieces[last, 1] + (pieces[last, 2] + alpha * ridge) * size


@inner_kernel
def _assess(
    work: Quadratic, groups: Any, alpha: float, pieces: np.ndarray, ridge: float
) -> tuple[float, float]:
    """Return the members' largest violation of optimality, and their total penalty."""
    worst = total = 0.0
    for a in range(work.size[0]):
        span = 1 if groups is None else groups.member_spans[a]
        own, size, gap, pull = alpha * work.factors[a], 0.0, 0.0, 0.0
        for c in range(span):
            size += work.beta[a + c] * work.beta[a + c]
        if size > 0:
            size = math.sqrt(size)
            value, slope = _charge(size, own, pieces, ridge)
            total, pull = total + value, slope / size
        for c in range(span):
            left = work.gradient[a + c] - pull * work.beta[a + c]
            gap += left * left
        worst = max(worst, math.sqrt(gap) - (0.0 if size > 0 else own * pieces[0, 1]))
    return worst, total


@inner_kernel
def _forward(root: np.ndarray, count: int, v: np.ndarray) -> None:
    """Solve with the transpose of `root`, in place."""
    for i in range(count):
        v[i] = value = v[i] / root[i, i]
        row, rest = root[i, i + 1 : count], v[i + 1 : count]
        for c in range(len(row)):
            rest[c] -= value * row[c]


@_pasted
def _refactor(
    work: Quadratic, moving: np.ndarray, bend: np.ndarray, v: np.ndarray, factored: np.ndarray
) -> None:
    """Update the Cholesky factor so that it covers exactly the members marked as `moving`."""
    root, order, count = work.root, work.order, work.size[1]
    for k in range(count - 1, -1, -1):
        if moving[order[k]]:
            continue
        count -= 1
        for c in range(k, count):
            order[c] = order[c + 1]
        for i in range(count + 1):
            row = root[i, max(k, i - 1) : count + 1]
            for c in range(len(row) - 1):
                row[c] = row[c + 1]
        for i in range(k, count):  # Givens rotations make the factor triangular again.
            upper, lower = root[i, i:count], root[i + 1, i:count]
            length = math.sqrt(upper[0] * upper[0] + lower[0] * lower[0])
            cos, sin = upper[0] / length, lower[0] / length
            for c in range(len(upper)):
                upper[c], lower[c] = (
                    cos * upper[c] + sin * lower[c],
                    cos * lower[c] - sin * upper[c],
                )
    for a in range(work.size[0]):
        factored[a] = 0.0
    for k in range(count):
        factored[order[k]] = 1.0
    for a in range(work.size[0]):
        if moving[a] and not factored[a]:
            for k in range(count):
                v[k] = work.gram[a, order[k]]
            _forward(root, count, v)
            left = work.gram[a, a] + max(bend[a], 0.0)
            for k in range(count):
                root[k, count], left = v[k], left - v[k] * v[k]
            # The small addition keeps the factor invertible if members are collinear.
            root[count, count] = math.sqrt(max(left, 0.0) + 1e-10 * work.gram[a, a])
            order[count], count = a, count + 1
    work.size[1] = count


@inner_kernel
def _conjugate(
    work: Quadratic, alpha: float, pieces: np.ndarray, ridge: float, stiffness: float, tol: float
) -> int:
    """Move the nonzero coefficients together, at most to the next knots of their penalties.

    Between knots the objective is quadratic. Conjugate gradients, preconditioned by the Cholesky
    factor, take one step for the lasso and a few for other penalties, however correlated the
    columns. Returns the number of steps.
    """
    size, beta, gram, gradient = work.size[0], work.beta, work.gram, work.gradient
    root, order, state = work.root, work.order, work.scratch
    force, bend, moving, low = state[0], state[1], state[2], state[3]
    high, way, image, aim = state[4], state[5], state[6], state[7]
    for a in range(size):
        own, b = alpha * work.factors[a], beta[a]
        force[a] = bend[a] = moving[a] = low[a] = high[a] = way[a] = 0.0
        if b != 0 and gram[a, a] > 0:
            k = _piece(abs(b), own, pieces)
            bend[a], moving[a] = pieces[k, 2] + own * ridge, 1.0
            force[a] = gradient[a] - math.copysign(own * pieces[k, 1], b) - bend[a] * b
            near, far = own * pieces[k, 0], own * pieces[k + 1, 0]
            near, far = (near, far) if own * pieces[0, 1] > 0 else (-math.inf, math.inf)
            low[a], high[a] = (near, far) if b > 0 else (-far, -near)
    before, count, unbroken = math.inf, 0, 0
    while count < 4 * size + 50:
        now = largest = curvature = 0.0
        for a in range(size):
            largest = max(largest, abs(force[a]) * moving[a])
        if largest <= tol:
            break
        # Many steps mean that the Cholesky factor is missing, as it is at first under a ridge, or
        # was computed for a larger ridge. Compute it again.
        if unbroken == 10 + size // 6:
            work.size[1], work.size[2], before = 0, 1, math.inf
        if before == math.inf and work.size[2]:
            _refactor(work, moving, bend, image, aim)
        held = work.size[1]
        for k in range(held):
            aim[k] = force[order[k]]
        _forward(root, held, aim)
        for k in range(held):
            now += aim[k] * aim[k]
        for a in range(size):
            image[a] = force[a] / gram[a, a] if moving[a] and not held else 0.0
            now += force[a] * image[a]
        for a in range(size):
            way[a], image[a] = image[a] + now / before * way[a], 0.0
        for k in range(held - 1, -1, -1):
            row, rest, total = root[k, k + 1 : held], aim[k + 1 : held], aim[k]
            for c in range(len(row)):
                total -= row[c] * rest[c]
            aim[k] = total / root[k, k]
            way[order[k]] += aim[k]
        for a in range(size):
            scaled = stiffness * way[a]
            for c in range(size if scaled else 0):
                image[c] += scaled * gram[a, c]
        for a in range(size):
            curvature += way[a] * (image[a] + bend[a] * way[a])
        length, blocked = now / curvature if curvature > 0 else math.inf, -1
        for a in range(size):
            room = high[a] - beta[a] if way[a] > 0 else beta[a] - low[a]
            if way[a] != 0 and room < length * abs(way[a]):
                length, blocked = room / abs(way[a]), a
        if length == math.inf:
            break
        for a in range(size):
            beta[a] += length * way[a]
            gradient[a] -= length * image[a]
            force[a] -= length * (image[a] + bend[a] * way[a])
        before, count, unbroken = now, count + 1, unbroken + 1
        # A coefficient that reaches a knot is held there until the next sweep, and conjugate
        # gradients restart on the others.
        if blocked >= 0:
            beta[blocked] = high[blocked] if way[blocked] > 0 else low[blocked]
            moving[blocked], before, unbroken = 0.0, math.inf, 0
    return count


@_pasted
def descend(
    work: Quadratic,
    alpha: float,
    pieces: np.ndarray,
    ridge: float,
    stiffness: float,
    tol: float,
    budget: int,
) -> int:
    """Minimise the quadratic with Hessian ``stiffness * gram`` plus the penalty; count sweeps."""
    size, beta, gram, gradient = work.size[0], work.beta, work.gram, work.gradient
    sweeps, steepest, plain = 0, 0.0, 0 if work.size[2] else 2
    for k in range(len(pieces)):
        steepest = max(steepest, pieces[k, 2])
        # A concave penalty has several local minima. Two plain sweeps choose among them before
        # conjugate gradients are used.
        plain = 2 if pieces[k, 2] < 0 else plain
    while sweeps < budget:
        largest, sweeps = 0.0, sweeps + 1
        for a in range(size):
            own, old = alpha * work.factors[a], beta[a]
            curvature = stiffness * gram[a, a]
            if (old == 0 and abs(gradient[a]) <= own * pieces[0, 1]) or curvature <= 0:
                continue
            pull, curvature = gradient[a] + curvature * old, curvature + own * ridge
            start = abs(old) if old * pull > 0 else 0.0
            new = _downhill(start, abs(pull), curvature, own, pieces)
            new = math.copysign(new, pull) if new else 0.0
            change, moved = stiffness * (new - old), abs(new - old) * (curvature + steepest)
            # A small move is not worth a pass over the gradients, unless it reaches or crosses 0.
            if new != 0 and new * old >= 0 and moved < tol / 2:
                continue
            beta[a], largest = new, max(largest, moved)
            for c in range(size):
                gradient[c] -= change * gram[a, c]
        if largest <= tol:
            break
        if sweeps > plain:
            sweeps += _conjugate(work, alpha, pieces, ridge, stiffness, tol / 2)
    return sweeps


@lean_kernel
def mix(history: np.ndarray, moving: int, width: int, system: np.ndarray) -> None:
    """Store the Anderson extrapolation of the later rows of `history` in its first row.

    The rows are successive iterates of length `width`, whose first `moving` entries are
    coefficients. The extrapolation is the affine combination of them with the shortest combined
    step.
    """
    trace = 0.0
    for k in range(MEMORY):
        for m in range(k + 1):
            total = 0.0
            for a in range(moving):
                total += (history[k + 1, a] - history[k, a]) * (history[m + 1, a] - history[m, a])
            system[k, m] = system[m, k] = total
        trace += system[k, k]
    for k in range(MEMORY):
        system[k, k], system[k, MEMORY] = system[k, k] + 1e-10 * trace + 1e-300, trace + 1e-300
    for k in range(MEMORY):  # Gauss-Jordan elimination
        for m in range(MEMORY):
            ratio = system[m, k] / system[k, k] if m != k else 0.0
            for c in range(MEMORY + 1):
                system[m, c] -= ratio * system[k, c]
    total = 0.0
    for k in range(MEMORY):
        total += system[k, MEMORY] / system[k, k]
    for k in range(MEMORY):
        share = system[k, MEMORY] / system[k, k] / total
        for a in range(width):
            history[0, a] = (history[0, a] if k else 0.0) + share * history[k + 1, a]


@inner_kernel
def _descend_groups(
    work: Quadratic,
    groups: Groups,
    alpha: float,
    pieces: np.ndarray,
    ridge: float,
    stiffness: float,
    tol: float,
    budget: int,
) -> int:
    """Do as `descend` does, a group at a time, and extrapolate after every few sweeps."""
    size, beta, gram, gradient = work.size[0], work.beta, work.gram, work.gradient
    history, bounds, pulls = groups.history, work.scratch[0], work.scratch[1]
    for a in range(size):
        bounds[a] = 0.0  # Gershgorin's bound on the group's curvature
        for b in range(a, a + groups.member_spans[a]):
            total = 0.0
            for c in range(a, a + groups.member_spans[a]):
                total += abs(gram[b, c])
            bounds[a] = max(bounds[a], stiffness * total)
    for count in range(budget):
        for a in range(size):
            history[count % MEMORY, a], history[count % MEMORY, size + a] = beta[a], gradient[a]
        for a in range(size):
            stop, pull, agreement = a + groups.member_spans[a] * (bounds[a] > 0), 0.0, 0.0
            for b in range(a, stop):
                pulls[b] = gradient[b] + bounds[a] * beta[b]
                pull, agreement = pull + pulls[b] * pulls[b], agreement + pulls[b] * beta[b]
            ratio = _shrinkage(pull, agreement, bounds[a], alpha * work.factors[a], pieces, ridge)
            for b in range(a, stop):
                change, beta[b] = stiffness * (ratio * pulls[b] - beta[b]), ratio * pulls[b]
                for c in range(size if change else 0):
                    gradient[c] -= change * gram[b, c]
        worst, penalty = _assess(work, groups, alpha, pieces, ridge)
        if worst <= tol:
            return count + 1
        if count % MEMORY < MEMORY - 1 or count + 1 == budget:
            continue
        for a in range(size):
            history[MEMORY, a], history[MEMORY, size + a] = beta[a], gradient[a]
        mix(history, size, 2 * size, groups.system)
        gain = 0.0
        for a in range(size):
            gain += (history[0, a] - beta[a]) * (history[0, size + a] + gradient[a]) / 2
            beta[a] = history[0, a]
        kept = 0 if _assess(work, groups, alpha, pieces, ridge)[1] - penalty < gain else MEMORY
        for a in range(size):
            beta[a], gradient[a] = history[kept, a], history[kept, size + a]
    return budget


@inner_kernel
def _evaluate(work: Working, problem: Problem, fused: Any) -> float:
    """Compute the residual, and for a GLM also the gradient and the loss, which is returned.

    Members are read four at a time. The last four are padded by repeating the last member with a
    coefficient of zero.
    """
    quad = work.quadratic
    Z, beta, last, loss = work.Z, quad.beta, quad.size[0] - 1, -problem.least_loss
    sign = -1.0 if fused is None else 1.0  # `e` first holds the residual, or else the predictor
    for a in range(0 if fused is None else last + 1):
        quad.gradient[a] = 0.0
    for start in range(0, len(problem.y), 4 * _ROWS):
        rows = slice(start, start + 4 * _ROWS)
        y, w, e = problem.y[rows], problem.weights[rows], work.residual[rows]
        known = y if fused is None else problem.offset[rows]
        for i in range(len(e)):
            e[i] = known[i]
        for a in range(0, last + 1, 4):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            ba, bb, bc, bd = beta[a], beta[b] * (b > a), beta[c] * (c > b), beta[d] * (d > c)
            za, zb, zc, zd = Z[a, rows], Z[b, rows], Z[c, rows], Z[d, rows]
            for i in range(len(e)):
                e[i] += sign * (ba * za[i] + bb * zb[i] + bc * zc[i] + bd * zd[i])
        if fused is None:
            continue
        loss += fused(y, w, e, work.variance[rows])
        for a in range(0, last + 1, 4):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            za, zb, zc, zd = Z[a, rows], Z[b, rows], Z[c, rows], Z[d, rows]
            ga = gb = gc = gd = 0.0
            for i in range(len(e)):
                r = w[i] * e[i]
                ga, gb, gc, gd = ga + r * za[i], gb + r * zb[i], gc + r * zc[i], gd + r * zd[i]
            for k in range(d + 1 - a):
                quad.gradient[a + k] += (ga, gb, gc, gd)[k]
    return loss


@inner_kernel
def _admit(work: Working, problem: Problem) -> None:
    """Standardise the new members, and extend the Gram matrix. -1 is the intercept."""
    quad = work.quadratic
    w, columns, first = problem.weights, problem.columns, quad.size[3]
    quad.size[3] = quad.size[0]
    for a in range(first, quad.size[0]):
        j, z = work.members[a], work.Z[a]
        if j >= 0:
            center, inverse = problem.center[j], 1 / problem.scale[j]
            for i in range(len(z)):
                z[i] = (columns[j, i] - center) * inverse
        target = gradient = 0.0
        for i in range(len(z)):
            target += w[i] * z[i] * problem.y[i]
            gradient += w[i] * z[i] * work.residual[i]
        work.target[a], quad.gradient[a] = target, gradient
        quad.factors[a] = problem.factors[j] if j >= 0 else 0.0
    _fill_gram(work.Z, work.gram_weights, quad.gram, first, quad.size[0])


@inner_kernel
def _check_outside(
    work: Working,
    screen: Screen,
    problem: Problem,
    groups: Any,
    bar: float,
    tol: float,
    remember: bool,
) -> bool:
    """Make members of the columns whose gradient exceeds `bar`; return whether all fitted in.

    If e = c e0 + d for a past residual e0, then |z'e| <= |c| |z'e0| + |z| |d|. A column z is read
    only if this bound exceeds `bar` times its penalty factor.
    """
    quad = work.quadratic
    e, w, columns = work.residual, problem.weights, problem.columns
    seen, norms, slot, users, past, ratio, radius = screen
    fresh, weighted = 0, work.weighted
    for i in range(len(e)):
        weighted[i] = w[i] * e[i]
    for s in range(len(users)):
        fresh = s if users[s] < users[fresh] else fresh
        if users[s]:
            own = cross = old = 0.0
            for i in range(len(e)):
                own += weighted[i] * e[i]
                cross += weighted[i] * past[s, i]
                old += w[i] * past[s, i] * past[s, i]
            c = cross / old if old > 0 else 0.0
            ratio[s], radius[s] = abs(c) + 1e-300, math.sqrt(abs(own - c * cross) + 1e-14 * own)
    if remember:
        radius[fresh] = 1e150  # This residual is overwritten, so its columns must be reread.
        for i in range(len(e)):
            past[fresh, i] = e[i]
    room, factors = True, problem.factors
    for j in range(len(seen)):
        s, limit = slot[j], bar * factors[j] + tol
        if not ratio[s] * seen[j] + radius[s] * norms[j] > limit:
            continue
        span, size = 1 if groups is None else groups.column_spans[j], 0.0
        for c in range(span):
            center, total = problem.center[j + c], 0.0
            for i in range(len(e)):
                total += (columns[j + c, i] - center) * weighted[i]
            total /= problem.scale[j + c]
            size += total * total
        size, end = math.sqrt(size), quad.size[0]
        if size > limit and end + span <= len(work.members):
            for c in range(span):
                work.members[end + c] = j + c
                if groups is not None:
                    groups.member_spans[end + c] = groups.column_spans[j + c]
            quad.size[0], seen[j] = end + span, -math.inf
            users[s] -= 1
            continue
        room = room and size <= limit
        if remember:
            users[s] -= 1
            users[fresh] += 1
            seen[j], slot[j] = size, fresh
    return room


@inner_kernel
def _newton_step(
    work: Working,
    problem: Problem,
    fused: Any,
    groups: Any,
    alpha: float,
    objective: float,
    tol: float,
    budget: int,
) -> tuple[float, int]:
    """Take a proximal Newton step that lowers `objective`; return the loss and the sweeps.

    The Hessian of an earlier step is reused until the extra steps that it causes have cost as much
    as computing a new one. If a step raises the objective, the Hessian is recomputed. If the step
    still does, the Hessian is scaled up to shorten it.
    """
    quad = work.quadratic
    size, start = quad.size[0], quad.scratch[8]
    for a in range(size):
        start[a] = quad.beta[a]
    ceiling = objective * (1 + 1e-12) + 1e-13 * abs(problem.least_loss)
    pieces, ridge, damping, sweeps, loss = problem.pieces, problem.ridge, 1.0, 0, 0.0
    for _ in range(40):
        renew = work.wasted_steps[0] > 1 + size // 12
        now = then = 0.0
        for i in range(len(work.variance)):
            if renew:
                work.gram_weights[i] = work.variance[i]
            now, then = now + work.variance[i], then + work.gram_weights[i]
        if renew:  # numba would compile the callee again for a literal 0
            _fill_gram(work.Z, work.gram_weights, quad.gram, size - size, size)
            work.wasted_steps[0] = quad.size[1] = 0
        stiffness, most = damping * now / then, min(budget, 200)
        if groups is None:
            sweeps += descend(quad, alpha, pieces, ridge, stiffness, tol, most)
        else:
            sweeps += _descend_groups(quad, groups, alpha, pieces, ridge, stiffness, tol, most)
        loss = _evaluate(work, problem, fused)
        if loss + _assess(quad, groups, alpha, pieces, ridge)[1] <= ceiling:
            break
        for a in range(size):
            quad.beta[a] = start[a]
        loss = _evaluate(work, problem, fused)
        if renew or damping > 1:
            damping *= 2.5
        else:
            work.wasted_steps[0] = size + 2
    return loss, sweeps


@inner_kernel
def _warm_start(work: Working, groups: Any, betas: np.ndarray, k: int, reach: float) -> None:
    """Extrapolate the last two solutions by `reach`, and recompute the least-squares gradient."""
    quad = work.quadratic
    size = quad.size[0]
    for a in range(size if reach else 0):
        span, agreement = 1 if groups is None else groups.member_spans[a], 0.0
        for c in range(span):
            last = betas[k - 1, a + c]
            quad.beta[a + c] = last + reach * (last - betas[k - 2, a + c])
            agreement += quad.beta[a + c] * last
        for c in range(span):
            quad.beta[a + c] = quad.beta[a + c] if agreement > 0 else 0.0
    for a in range(size):
        total = work.target[a]
        for c in range(size):
            total -= quad.gram[a, c] * quad.beta[c]
        quad.gradient[a] = total


@lean_kernel
def follow(
    work: Working,
    screen: Any,
    problem: Problem,
    fused: Any,
    groups: Any,
    plan: np.ndarray,
    budget: int,
    floor: float,
    betas: np.ndarray,
    record: np.ndarray,
    first: int,
    stop: int,
) -> int:
    """Solve steps `first` to `stop` of a path; return the first that was not solved.

    A row of `plan` holds alpha, the tolerance and the `reach` of `_warm_start`. A step may take
    `budget` sweeps, and is saturated if a GLM's loss falls below `floor`. A row of `record` gets
    the status, the sweeps, the loss and the penalty. `screen` is None if every column is a member.
    When `screen`, `fused` or `groups` is None, numba does not compile the code that uses it.
    """
    quad = work.quadratic
    pieces, ridge, glm = problem.pieces, problem.ridge, fused is not None
    if screen is not None:
        _admit(work, problem)
    for k in range(first, stop):
        alpha, tol, sweeps, steps, looks = plan[k, 0], plan[k, 1], 0, 0, 0
        _warm_start(work, groups, betas, k, plan[k, 2])
        loss = _evaluate(work, problem, fused) if fused is not None else math.inf
        while loss >= floor:
            worst, penalty = _assess(quad, groups, alpha, pieces, ridge)
            # Non-members are also checked after the first step, so that no time goes into
            # converging on a working set that lacks a column.
            due = (worst <= tol or steps == 1) and quad.size[0] < problem.n_members
            if screen is not None and due:
                if not glm:
                    _evaluate(work, problem, fused)
                bar = alpha * pieces[0, 1]
                room = _check_outside(work, screen, problem, groups, bar, tol, not looks)
                _admit(work, problem)
                if not room:
                    record[k, 0] = FULL
                    return k
                worst, looks = _assess(quad, groups, alpha, pieces, ridge)[0], looks + 1
            if worst <= tol or sweeps >= budget:
                break
            inner, most = max(tol / 2, worst / 30 if glm or steps == 0 else 0.0), budget - sweeps
            if fused is not None:
                loss, used = _newton_step(
                    work, problem, fused, groups, alpha, loss + penalty, inner, budget
                )
                cost = 1 + used * quad.size[0] // (4 * len(problem.y))  # in passes over the rows
                work.wasted_steps[0] += cost if steps >= 2 else 0
            elif groups is None:
                used = descend(quad, alpha, pieces, ridge, 1.0, inner, most)
            else:
                used = _descend_groups(quad, groups, alpha, pieces, ridge, 1.0, inner, most)
            sweeps, steps = sweeps + used, steps + 1
        if loss < floor:
            record[k, 0] = SATURATED
            return k
        change = 0.0  # of a least-squares loss, from its value at zero
        for a in range(quad.size[0]):
            betas[k, a] = quad.beta[a]
            change -= quad.beta[a] * (work.target[a] + quad.gradient[a]) / 2
        record[k, 0], record[k, 1] = CONVERGED if worst <= tol else EXHAUSTED, sweeps
        record[k, 2], record[k, 3] = loss if glm else change, penalty
    return stop


class Coordinates(NamedTuple):
    """The coefficients that `sweep` moves, in blocks that are penalised by their norm."""

    column: np.ndarray
    response: np.ndarray
    starts: np.ndarray  # where each block begins, and the last one ends
    alphas: np.ndarray  # each block's own
    center: np.ndarray  # the columns' means under the Hessian's weights, if they are to be centred
    total: np.ndarray  # their sums under those weights
    curvature: np.ndarray
    scratch: np.ndarray


@lean_kernel
def combine(
    values: np.ndarray,
    rows: Any,
    starts: np.ndarray,
    at: Coordinates,
    beta: np.ndarray,
    eta: np.ndarray,
) -> None:
    """Add `beta` times its columns to `eta`, which has a row for each response.

    The columns are `values` in compressed form, whose `rows` are None if they are dense.
    """
    for a in range(len(beta)):
        low, high, b = starts[at.column[a]], starts[at.column[a] + 1], beta[a]
        x, out = values[low:high], eta[at.response[a]]
        for t in range(len(x) if b else 0):
            out[t if rows is None else rows[np.uint64(low + t)]] += b * x[t]


@lean_kernel
def measure(
    values: np.ndarray, rows: Any, starts: np.ndarray, at: Coordinates, variance: np.ndarray
) -> None:
    """Fill in each coordinate's weighted sum, and its weighted sum of squares as `curvature`."""
    for a in range(len(at.column)):
        low, high = starts[at.column[a]], starts[at.column[a] + 1]
        x, v, first, second = values[low:high], variance[at.response[a]], 0.0, 0.0
        for t in range(len(x)):
            part = x[t] * v[t if rows is None else rows[np.uint64(low + t)]]
            first, second = first + part, second + part * x[t]
        at.total[a], at.curvature[a] = first, second


@lean_kernel
def sweep(
    values: np.ndarray,
    rows: Any,
    starts: np.ndarray,
    at: Coordinates,
    beta: np.ndarray,
    residual: np.ndarray,
    shift: np.ndarray,
    variance: np.ndarray,
    shares: Any,
    pieces: np.ndarray,
    ridge: float,
    slack: float,
) -> float:
    """Update each block once, on a quadratic model of the loss; return the largest violation met.

    A single penalised coefficient is left unchanged if its violation is under `slack`, which saves
    a pass over its column. The model's weighted residual is ``residual + variance * shift``. With
    one response `shift` is one number, which centres sparse columns without making them dense. With
    several responses it has an entry for each row: the change in the linear predictors, averaged
    over the classes with their probabilities, `shares`, as weights.
    """
    largest, pulls = 0.0, at.scratch
    for block in range(len(at.alphas)):
        first, stop, own = at.starts[block], at.starts[block + 1], at.alphas[block]
        curvature, k = at.curvature[first], at.response[first]
        r, v, pull, agreement = residual[k], variance[k], 0.0, 0.0
        for a in range(first, stop):
            low = starts[at.column[a]]
            x, gradient = values[low : starts[at.column[a] + 1]], 0.0
            for t in range(len(x)):
                i = t if rows is None else rows[np.uint64(low + t)]
                gradient += x[t] * (r[i] if shares is None else r[i] + v[i] * shift[i])
            if shares is None:
                gradient += shift[0] * at.total[a]
            pulls[a] = gradient + curvature * beta[a]
            pull, agreement = pull + pulls[a] * pulls[a], agreement + pulls[a] * beta[a]
        ratio = _shrinkage(pull, agreement, curvature, own, pieces, ridge)
        curvature += own * ridge
        # An update that changes a sign is never skipped. Nor is an intercept's, since its
        # violation adds to that of every column that is not centred.
        may_stay = stop == first + 1 and own > 0 and ratio > 0 and agreement >= 0
        for a in range(first, stop):
            change = ratio * pulls[a] - beta[a]
            if change == 0 or (may_stay and abs(change) * curvature < slack):
                continue
            beta[a], largest = ratio * pulls[a], max(largest, abs(change) * curvature)
            low = starts[at.column[a]]
            x = values[low : starts[at.column[a] + 1]]
            for t in range(len(x)):
                i = t if rows is None else rows[np.uint64(low + t)]
                r[i] -= change * x[t] * v[i]
                if shares is not None:
                    shift[i] += change * x[t] * shares[k, i]
            if shares is None:
                shift[0] += change * at.center[a]
    return largest


@inner_kernel
def _length(at: Coordinates, beta: np.ndarray, block: int) -> float:
    total = 0.0
    for a in range(at.starts[block], at.starts[block + 1]):
        total += beta[a] * beta[a]
    return math.sqrt(total)


@lean_kernel
def total_penalty(at: Coordinates, beta: np.ndarray, pieces: np.ndarray, ridge: float) -> float:
    """Return the sum of the blocks' penalties."""
    total = 0.0
    for block in range(len(at.alphas)):
        total += _charge(_length(at, beta, block), at.alphas[block], pieces, ridge)[0]
    return total


@lean_kernel
def subtract_slopes(
    at: Coordinates, beta: np.ndarray, gradient: np.ndarray, pieces: np.ndarray, ridge: float
) -> None:
    """Subtract the penalty's gradient, in blocks that are not zero, from that of all columns."""
    for block in range(len(at.alphas)):
        size = _length(at, beta, block)
        slope = _charge(size, at.alphas[block], pieces, ridge)[1]
        for a in range(at.starts[block], at.starts[block + 1]):
            gradient[at.response[a], at.column[a]] -= slope * beta[a] / size
