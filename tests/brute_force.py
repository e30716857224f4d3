"""Trees made with no merging at all, and a check by least squares that the library loses none of them."""

from itertools import permutations, product
from random import Random

import numpy as np
from scipy.optimize import least_squares

from bayes_esr.expressions import (
    Call,
    Parameter,
    Variable,
    evaluate,
    nodes,
    number_parameters,
    parameter_names,
    to_text,
)

THETA = [1.31, -0.73, 0.57, 1.13, -0.41, 0.89, 1.67]


def all_trees(operators, variables, max_complexity):
    by_size = {1: [Parameter("a"), *map(Variable, variables)]}
    for size in range(2, max_complexity + 1):
        unary = [(tree,) for tree in by_size[size - 1]]
        binary = [pair for left in range(1, size - 1) for pair in product(by_size[left], by_size[size - 1 - left])]
        by_size[size] = [Call(op, args) for op in operators for args in (unary if op.arity == 1 else binary)]
    return [number_parameters(tree) for trees in by_size.values() for tree in trees]


def random_trees(operators, variables, size, count, seed):
    """Draw uniformly from all the trees of exactly `size` nodes."""
    random, leaves = Random(f"{seed} {size}"), [Parameter("a"), *map(Variable, variables)]
    totals, options = {1: len(leaves)}, {}
    for n in range(2, size + 1):
        splits = {1: [(n - 1,)], 2: [(left, n - 1 - left) for left in range(1, n - 1)]}
        options[n] = {
            (op, split): np.prod([float(totals[m]) for m in split]) for op in operators for split in splits[op.arity]
        }
        totals[n] = sum(options[n].values())

    def draw(n):
        if n == 1:
            return random.choice(leaves)
        ((op, split),) = random.choices(list(options[n]), list(options[n].values()))
        return Call(op, tuple(map(draw, split)))

    return [number_parameters(draw(size)) for _ in range(count)]


def curve(tree, theta, points):
    values = points | dict(zip(parameter_names(tree), np.asarray(theta, float).T[..., None]))
    return np.broadcast_to(evaluate(tree, values), (*np.shape(theta)[:-1], len(points["x"])))


@np.errstate(all="ignore")
def reproduces(tree, target, theta, points, hints=()):
    """Say whether some parameters make `tree` draw `target`, where that is finite. Starts are made from `theta`."""
    usable = np.isfinite(target)
    points, target = {name: column[usable] for name, column in points.items()}, target[usable]
    count, random = len(parameter_names(tree)), np.random.default_rng(0)

    def misfit(values):
        relative = (curve(tree, values, points) - target) / (0.01 + np.abs(target))
        return np.nan_to_num(relative, nan=1e9).clip(-1e9, 1e9)

    def arrangements(values):
        orbit = np.unique([sign * value**power for value in values for sign in (1, -1) for power in (1, -1)])
        orbit = orbit[np.isfinite(orbit)]
        if len(orbit) ** count < 20_000:
            return np.array(list(product(orbit, repeat=count)))
        return random.choice(orbit, (20_000, count))

    given, size = [*np.array([*theta, *hints, 1.0])], np.abs(theta)
    derived = [*np.exp(theta), *np.log(size), *np.sin(theta), *size**2, *size**0.5, *size / 2, *size * 2]
    derived += [c for a, b in permutations(given, 2) for c in (a / b, a * b, a + b, a - b, abs(a) ** b)]
    tight = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15, "x_scale": "jac", "max_nfev": 200}
    for values, tries in ((given, 4), (given + derived, 40), ([*random.standard_cauchy(50)], 40)):
        starts = arrangements(values)
        errors = np.abs(misfit(starts))
        if errors.max(axis=1, initial=0).min() < 1e-7:
            return True
        best = np.argsort(np.median(errors, axis=1))[:tries] if count else []
        if any(np.abs(least_squares(misfit, starts[i], **tight).fun).max() < 1e-6 for i in best):
            return True
    return False


def sample_points(domain):
    random, sizes = np.random.default_rng(1), np.geomspace(0.02, 30, 24)
    signs = {name: np.where(np.arange(24) % 2 * (name in domain.signed), -1, 1) for name in domain.names}
    return {name: random.permutation(sizes * signs[name]) for name in domain.names}


def lost_trees(library, trees):
    """Return, as text, the trees whose curves the representatives of their classes were not found to draw."""
    points, lost, tried = sample_points(library.domain), [], set()
    for tree in trees:
        theta = THETA[: len(parameter_names(tree))]
        target, head = curve(tree, theta, points), library.classify(tree)
        if (head, target.tobytes()) in tried:
            continue
        tried.add((head, target.tobytes()))
        values = points | dict(zip(parameter_names(tree), np.array(theta)))
        sizes = np.abs([np.broadcast_to(evaluate(node, values), target.shape) for node in nodes(tree)])
        # Elsewhere rounding error decides: in the sine of a huge number, or the remains of x - inv(inv(x)).
        target = np.where(((sizes < 1e5) & ((sizes > 1e-12) | (sizes == 0))).all(axis=0), target, np.nan)
        if head is None:  # allowed only if the tree divides by, or takes the log of, an exact zero
            is_lost = np.isfinite(target).any()
        else:
            constants = [size[0] for size in sizes if (size == size[0]).all() and 0 < size[0] < np.inf]
            representative = library.alphabet.tree(library.codes(np.array([head]))[0])
            is_lost = not reproduces(representative, target, theta, points, constants)
        lost += [to_text(tree, library.domain)] * bool(is_lost)
    return lost
