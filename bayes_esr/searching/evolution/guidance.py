"""Chooses subtrees by linear regression on a parent's residuals, which tries hundreds for the price of one fit.

Near a parent f, changing the subtree S by dS changes the curve by slope * dS. So the residuals say what S should
be, and one matrix product compares a whole pool of subtrees with that. This only proposes: every child is then
fitted and scored under the real likelihood.
"""

import math
from collections.abc import Callable, Sequence
from random import Random
from typing import Any, NamedTuple

import numpy as np

from bayes_esr.expressions import Call, Operator, Parameter, Tree
from bayes_esr.expressions.editing import (
    Path,
    branches,
    grafted,
    join,
    parameter,
    parameter_values,
    subtree,
    with_values,
)
from bayes_esr.expressions.operators import ADD, DIVIDE, EXP, MULTIPLY, POWER
from bayes_esr.expressions.tree import evaluate_with
from bayes_esr.likelihoods import Likelihood

_MOST_POINTS = 160
_BLOCK, _SMALLEST = 160, 32  # subtrees compared at once: a random run of the pool, and always its shortest
_NODE, _PARAMETER = 2.0, 3.0  # roughly what each costs, in nats


class Site(NamedTuple):
    """A subtree of a parent, with its value at the guide's points."""

    path: Path
    tree: Tree
    value: np.ndarray
    slope: np.ndarray  # of the weighted curve by this subtree's value


class Linearisation(NamedTuple):
    """A parent, linearised at the guide's points."""

    tree: Tree
    sites: list[Site]
    residuals: np.ndarray  # weighted
    jacobian: np.ndarray  # (parameters, points)


class Pool:
    """Subtrees with their curves. `tables` holds those, and the logarithms of their sizes."""

    def __init__(self, trees: list[Tree], curves: np.ndarray) -> None:
        usable = np.isfinite(curves).all(axis=1) & (np.abs(curves).max(axis=1) < 1e100)
        usable &= np.ptp(curves, axis=1) > 1e-7 * np.abs(curves).max(axis=1)
        self.trees, curves = [tree for tree, kept in zip(trees, usable) if kept], curves[usable]
        logs = np.log(np.maximum(np.abs(curves), 1e-100))
        self.tables, self.squares = (curves, logs), (curves**2, logs**2)
        self.sizes = np.array([tree.size for tree in self.trees])
        self.costs = _NODE * self.sizes + _PARAMETER * np.array([tree.parameters for tree in self.trees])


class Guide:
    """Regresses on the likelihood's initial guess of the function or, where it has none, on the best curve so far."""

    def __init__(
        self, likelihood: Likelihood, sample: np.ndarray, operators: tuple[Operator, ...], random: Random
    ) -> None:
        sketch = likelihood.sketch()
        self.sees_data, self.random, self.operators = sketch is not None, random, operators
        self.n_data = likelihood.n_data
        points, target = sketch or (sample, np.ones(len(sample)))
        errors = likelihood.sketch_errors() if sketch else None
        weights = 1 / np.asarray(errors) if errors is not None and np.all(errors) else np.ones(len(target))
        kept = np.linspace(0, len(target) - 1, min(len(target), _MOST_POINTS)).round().astype(int)
        self.columns = {name: np.array(column) for name, column in zip(likelihood.variables, points[kept].T)}
        self.target, self.weights = np.asarray(target)[kept], weights[kept]
        self._slopes: dict[str, Callable[..., Sequence[Any]]] = {}  # by the operator's name

    def follow(self, best: Tree) -> None:
        """Take a new best function as the target, if the likelihood offers none."""
        curve = self.curve(best) * np.ones_like(self.target)
        if not self.sees_data and np.isfinite(curve).all() and curve.any():
            self.target, self.weights = curve, 1 / (np.abs(curve) + 0.1 * np.abs(curve).mean())

    def curve(self, tree: Tree) -> np.ndarray:
        return evaluate_with(tree, self.columns)

    def pool(self, trees: list[Tree]) -> Pool:
        curves = np.empty((len(trees), len(self.target)))
        for row, tree in zip(curves, trees):
            row[:] = self.curve(tree)
        return Pool(trees, curves)

    def linearise(self, tree: Tree) -> Linearisation:
        """Find the slope of the weighted curve by every subtree's value, by the chain rule from the root down."""
        arguments: dict[int, list[np.ndarray]] = {}  # by the identity of each call
        sites: list[Site] = []

        def record(call: Call, args: list[np.ndarray], result: np.ndarray) -> np.ndarray:
            arguments[id(call)] = args
            return result

        def descend(path: Path, node: Tree, value: np.ndarray, slope: np.ndarray) -> None:
            if (op := node.operator) and branches(node):
                if op.name not in self._slopes:
                    self._slopes[op.name] = op.differentiator()
                args = arguments[id(node)]
                for side, partial in enumerate(self._slopes[op.name](value, *args)):
                    descend((*path, side), node.args[side], args[side], slope * partial)
            sites.append(Site(path, node, value, _finite(slope)))

        curve = evaluate_with(tree, self.columns, record)
        descend((), tree, curve, self.weights)
        jacobian = np.array([site.slope for site in sites if isinstance(site.tree, Parameter)])
        residuals = _finite((self.target - curve) * self.weights)
        return Linearisation(tree, sites, residuals, jacobian.reshape(-1, len(self.target)))

    def _block(self, pool: Pool) -> slice:
        if len(pool.trees) <= _BLOCK:
            return slice(None)
        if self.random.random() < 0.3:
            return slice(_SMALLEST)
        start = self.random.randrange(len(pool.trees) - _BLOCK // 2)
        return slice(start, start + _BLOCK)

    def _best_subtrees(self, pool: Pool, block: slice, left: np.ndarray, before: float, spare_nodes: int) -> list[int]:
        """Return two subtrees that trade the misfit they leave against their cost: the best, and one of the next."""
        nats = self.n_data / 2 * np.log(np.maximum(left, 0) + 1e-3 * before + 1e-300) + pool.costs[block]
        nats = np.where(np.isfinite(nats) & (pool.sizes[block] <= spare_nodes), nats, np.inf)
        best = np.argsort(nats, kind="stable")[:6].tolist()
        return [i for i in (*best[:1], *self.random.sample(best[1:], min(1, len(best[1:])))) if nats[i] < np.inf]

    def replace(self, parent: Linearisation, site: Site, pool: Pool, spare_nodes: int) -> list[Tree]:
        """Return children in which the site is a*g + b, a/(g + b), a*g**b or a*b**g for some g of the pool."""
        form = self.random.choice(("line", "line", "line", "inverse", "power", "exponential"))
        value, slope = site.value, site.slope
        if form == "inverse":
            value, slope = 1 / value, -slope * value**2
        elif form != "line":
            value, slope = np.log(np.abs(value)), slope * value
        block, weights, wanted = self._block(pool), slope**2, _finite(parent.residuals + slope * value)
        table, squares = (part[form == "power"][block] for part in (pool.tables, pool.squares))
        (sums, products), norms = np.stack([weights, slope * wanted]) @ table.T, squares @ weights
        total, along = weights.sum(), slope @ wanted
        centred = products - sums * along / total
        factors = centred / np.maximum(norms - sums**2 / total, 1e-13 * norms)
        left = wanted @ wanted - along**2 / total - factors * centred
        children = []
        for i in self._best_subtrees(
            pool, block, left, parent.residuals @ parent.residuals, spare_nodes + site.tree.size - 2
        ):
            g, a, b = pool.trees[block][i], float(factors[i]), float((along - factors[i] * sums[i]) / total)
            if form == "line":
                options = [(left[i], 2, self._line(g, a, b))] * 2
                options.append((wanted @ wanted - products[i] ** 2 / norms[i], 1, _times(products[i] / norms[i], g)))
                bare = wanted @ wanted - 2 * products[i] + norms[i]
                gap = (along - sums[i]) / total
                options += [(bare, 0, g), (bare - gap**2 * total, 1, join(ADD, g, parameter(float(gap))))]
                # A parameter must earn its place, unless it is one that the rest of the tree may absorb.
                new = min(options, key=self._estimated_score)[2] if self.random.random() < 0.6 else options[0][2]
            elif form == "inverse":
                new = join(DIVIDE, parameter(float(1 / factors[i])), join(ADD, g, parameter(float(b / factors[i]))))
            else:
                size = np.exp(b) * np.sign(np.sum(site.value))
                new = _times(size, join(POWER, g, parameter(a)) if form == "power" else self._exponential(g, a))
            children.append(grafted(parent.tree, site.path, new))
        return children

    def _estimated_score(self, option: tuple[float, int, Tree]) -> float:
        return self.n_data / 2 * math.log(max(1e-300, option[0])) + option[1] * (2 * _NODE + _PARAMETER)

    def _line(self, g: Tree, a: float, b: float) -> Tree:
        if a and self.random.random() < 0.5:
            return _times(a, join(ADD, g, parameter(b / a)))
        return join(ADD, _times(a, g), parameter(b))

    def _exponential(self, g: Tree, rate: float) -> Tree:
        if EXP in self.operators and self.random.random() < 0.5:
            return join(EXP, _times(rate, g))
        return join(POWER, parameter(float(np.exp(rate))), g)

    def insert(self, parent: Linearisation, site: Site, pool: Pool, spare_nodes: int) -> list[Tree]:
        """Return children in which the site S has become S + a*g, S*(a*g + b), S/(a*g + b), S*g**a or S*a**g.

        The parent's parameters move to make way, by one damped Gauss-Newton step.
        """
        form = self.random.choice(("term", "term", "term", "factor", "divisor", "power", "exponential"))
        sensitivity = site.slope if form == "term" else _finite(site.slope * site.value)
        has_offset = form in ("factor", "divisor") or (form == "term" and self.random.random() < 0.25)
        columns = np.vstack([parent.jacobian, sensitivity]) if has_offset else parent.jacobian
        norms = np.sqrt(np.einsum("ij,ij->i", columns, columns)) + 1e-150  # below this the squares underflow
        columns = _finite(columns / norms[:, None])
        damping = 10.0 ** self.random.uniform(-7, -3)
        whitening = np.linalg.inv(np.linalg.cholesky(columns @ columns.T + damping * np.eye(len(columns))))
        basis, block = whitening @ columns, self._block(pool)
        table, squares = (part[form == "power"][block] for part in (pool.tables, pool.squares))
        explained = basis @ parent.residuals
        products = table @ (np.vstack([basis, parent.residuals - explained @ basis]) * sensitivity).T
        overlaps, products, lengths = products[:, :-1], products[:, -1], squares @ sensitivity**2
        factors = products / np.maximum(lengths * (1 + damping) - (overlaps**2).sum(axis=1), 1e-300)
        before = parent.residuals @ parent.residuals
        left = before - explained @ explained - factors * products
        children = []
        for i in self._best_subtrees(
            pool, block, left, before, spare_nodes - 2 - (form in ("term", "power", "exponential"))
        ):
            g, a = pool.trees[block][i], float(factors[i])
            moves = (explained - a * overlaps[i]) @ whitening / norms
            moved = with_values(parent.tree, (parameter_values(parent.tree) + moves[: len(parent.jacobian)]).tolist())
            old, b = subtree(moved, site.path), float(moves[-1]) if has_offset else 0.0
            if form == "term":
                new = join(ADD, old, self._line(g, a, b) if has_offset else _times(a, g))
            elif form in ("factor", "divisor"):
                sign, op = (1, MULTIPLY) if form == "factor" else (-1, DIVIDE)
                slope = sign * factors[i]
                new = _times(slope**sign, join(op, old, join(ADD, g, parameter(float((1 + sign * b) / slope)))))
            else:
                new = join(MULTIPLY, old, join(POWER, g, parameter(a)) if form == "power" else self._exponential(g, a))
            children.append(grafted(moved, site.path, new))
        return children

    def prune(self, parent: Linearisation, site: Site) -> Tree:
        """Return the child in which the site is a parameter at its typical value."""
        weights = site.slope**2
        return grafted(parent.tree, site.path, parameter(float(np.sum(weights * site.value) / weights.sum())))


def _times(factor: float, tree: Tree) -> Tree:
    return join(MULTIPLY, parameter(float(factor)), tree)


def _finite(array: np.ndarray) -> np.ndarray:
    return np.where(np.abs(array) < 1e150, array, 0.0)
