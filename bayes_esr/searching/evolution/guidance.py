"""Chooses subtrees by what the data want of them, trying hundreds for the price of one fit.

Near a parent f, changing the subtree S by dS changes the curve by slope * dS. So the residuals say what S should
be, and one matrix product compares a whole pool of subtrees with that. This only proposes: every child is then
fitted and scored under the real likelihood.
"""

import math
from random import Random
from typing import NamedTuple

import numpy as np

from bayes_esr.expressions import OPERATORS, Operator, Variable
from bayes_esr.expressions.operators import ADD, DIVIDE, INTEGER_POWER, MULTIPLY, POWER
from bayes_esr.likelihoods import Likelihood
from bayes_esr.searching.evolution.genes import (
    Gene,
    Path,
    grafted,
    join,
    parameter,
    sites,
    subtree,
    values,
    with_values,
)

_MOST_POINTS = 160
_BLOCK, _SMALLEST = 160, 32  # subtrees compared at once: a random run of the pool, and always its shortest
_NODE, _PARAMETER = 2.0, 3.0  # roughly what each costs, in nats
_EXP = OPERATORS["exp"]


class Site(NamedTuple):
    path: Path
    gene: Gene
    value: np.ndarray
    slope: np.ndarray  # of the weighted curve by this subtree's value


class Anatomy(NamedTuple):
    """A parent, linearised at the guide's points."""

    gene: Gene
    sites: list[Site]
    residuals: np.ndarray  # weighted
    jacobian: np.ndarray  # (parameters, points)


class Pool:
    """Subtrees with their curves. `tables` holds those, and the logarithms of their sizes."""

    def __init__(self, genes: list[Gene], curves: np.ndarray) -> None:
        usable = np.isfinite(curves).all(axis=1) & (np.abs(curves).max(axis=1) < 1e100)
        usable &= np.ptp(curves, axis=1) > 1e-7 * np.abs(curves).max(axis=1)
        self.genes, curves = [gene for gene, kept in zip(genes, usable) if kept], curves[usable]
        logs = np.log(np.maximum(np.abs(curves), 1e-100))
        self.tables, self.squares = (curves, logs), (curves**2, logs**2)
        self.sizes = np.array([gene.size for gene in self.genes])
        self.costs = _NODE * self.sizes + _PARAMETER * np.array([gene.parameters for gene in self.genes])


class Guide:
    """Aims at the likelihood's sketch of the function or, where it has none, at the best curve so far."""

    def __init__(
        self, likelihood: Likelihood, sample: np.ndarray, operators: tuple[Operator, ...], random: Random
    ) -> None:
        sketch = likelihood.sketch()
        self.sees_data, self.random, self.operators = sketch is not None, random, operators
        self.n_data = likelihood.n_data
        points, target = sketch or (sample, np.ones(len(sample)))
        errors = [panel.errors for panel in likelihood.panels()] if sketch else []
        known = len(errors) == 1 and errors[0] is not None and len(errors[0]) == len(target) and errors[0].all()
        weights = 1 / np.asarray(errors[0]) if known else np.ones(len(target))
        kept = np.linspace(0, len(target) - 1, min(len(target), _MOST_POINTS)).round().astype(int)
        self.columns = {name: np.array(column) for name, column in zip(likelihood.variables, points[kept].T)}
        self.target, self.weights = np.asarray(target)[kept], weights[kept]

    def follow(self, best: Gene) -> None:
        """Learn of a new best function."""
        curve = self.curve(best) * np.ones_like(self.target)
        if not self.sees_data and np.isfinite(curve).all() and curve.any():
            self.target, self.weights = curve, 1 / (np.abs(curve) + 0.1 * np.abs(curve).mean())

    def curve(self, gene: Gene) -> np.ndarray:
        if gene.op is not None:
            return np.asarray(gene.op.apply(*[self.curve(arg) for arg in gene.args]))
        return self.columns[gene.leaf.name] if isinstance(gene.leaf, Variable) else np.asarray(gene.value)

    def pool(self, genes: list[Gene]) -> Pool:
        curves = np.empty((len(genes), len(self.target)))
        for row, gene in zip(curves, genes):
            row[:] = self.curve(gene)
        return Pool(genes, curves)

    def dissect(self, gene: Gene) -> Anatomy:
        every = list(sites(gene))
        at: dict[Path, np.ndarray] = {}
        for path, node in every:
            args = [at[(*path, side)] for side in range(len(node.args))]
            at[path] = np.asarray(node.op.apply(*args)) if node.op else self.curve(node)
        slopes: dict[Path, np.ndarray] = {(): self.weights}
        for path, node in every[::-1]:
            for side in range(len(node.args)):
                assert node.op is not None
                args = [at[(*path, each)] for each in range(len(node.args))]
                step = 1e-7 * (np.abs(args[side]) + (args[side] == 0) + np.abs(at[path]) * (node.op.name in "+-"))
                args[side] = args[side] + step
                moved = (POWER if node.op is INTEGER_POWER and side else node.op).apply(*args)
                slopes[(*path, side)] = slopes[path] * (np.asarray(moved) - at[path]) / step
        found = [Site(path, node, at[path], _finite(slopes[path])) for path, node in every]
        jacobian = np.array([site.slope for site in found if site.gene.is_parameter]).reshape(-1, len(self.target))
        return Anatomy(gene, found, _finite((self.target - at[()]) * self.weights), jacobian)

    def _block(self, pool: Pool) -> slice:
        if len(pool.genes) <= _BLOCK:
            return slice(None)
        if self.random.random() < 0.3:
            return slice(_SMALLEST)
        start = self.random.randrange(len(pool.genes) - _BLOCK // 2)
        return slice(start, start + _BLOCK)

    def _winners(self, pool: Pool, block: slice, left: np.ndarray, before: float, room: int) -> list[int]:
        """The two subtrees that best trade the misfit they leave against their cost, a little at random."""
        nats = self.n_data / 2 * np.log(np.maximum(left, 0) + 1e-3 * before + 1e-300) + pool.costs[block]
        nats = np.where(np.isfinite(nats) & (pool.sizes[block] <= room), nats, np.inf)
        best = np.argsort(nats, kind="stable")[:6].tolist()
        return [i for i in (*best[:1], *self.random.sample(best[1:], min(1, len(best[1:])))) if nats[i] < np.inf]

    def replace(self, parent: Anatomy, site: Site, pool: Pool, room: int) -> list[Gene]:
        """Children in which the site is a*g + b, a/(g + b), a*g**b or a*b**g for some g of the pool."""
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
        for i in self._winners(pool, block, left, parent.residuals @ parent.residuals, room + site.gene.size - 2):
            g, a, b = pool.genes[block][i], float(factors[i]), float((along - factors[i] * sums[i]) / total)
            if form == "line":
                options = [(left[i], 2, self._line(g, a, b))] * 2
                options.append((wanted @ wanted - products[i] ** 2 / norms[i], 1, _times(products[i] / norms[i], g)))
                bare = wanted @ wanted - 2 * products[i] + norms[i]
                gap = (along - sums[i]) / total
                options += [(bare, 0, g), (bare - gap**2 * total, 1, join(ADD, g, parameter(float(gap))))]
                # A parameter must earn its place, unless it is one that the rest of the tree may absorb.
                new = min(options, key=self._merit)[2] if self.random.random() < 0.6 else options[0][2]
            elif form == "inverse":
                new = join(DIVIDE, parameter(float(1 / factors[i])), join(ADD, g, parameter(float(b / factors[i]))))
            else:
                size = np.exp(b) * np.sign(np.sum(site.value))
                new = _times(size, join(POWER, g, parameter(a)) if form == "power" else self._exponential(g, a))
            children.append(grafted(parent.gene, site.path, new))
        return children

    def _merit(self, option: tuple[float, int, Gene]) -> float:
        return self.n_data / 2 * math.log(max(1e-300, option[0])) + option[1] * (2 * _NODE + _PARAMETER)

    def _line(self, g: Gene, a: float, b: float) -> Gene:
        if a and self.random.random() < 0.5:
            return _times(a, join(ADD, g, parameter(b / a)))
        return join(ADD, _times(a, g), parameter(b))

    def _exponential(self, g: Gene, rate: float) -> Gene:
        if _EXP in self.operators and self.random.random() < 0.5:
            return join(_EXP, _times(rate, g))
        return join(POWER, parameter(float(np.exp(rate))), g)

    def insert(self, parent: Anatomy, site: Site, pool: Pool, room: int) -> list[Gene]:
        """Children in which the site S has become S + a*g, S*(a*g + b), S/(a*g + b), S*g**a or S*a**g.

        The parent's parameters move to make way, by one damped Gauss-Newton step.
        """
        form = self.random.choice(("term", "term", "term", "factor", "divisor", "power", "exponential"))
        lever = site.slope if form == "term" else _finite(site.slope * site.value)
        has_offset = form in ("factor", "divisor") or (form == "term" and self.random.random() < 0.25)
        columns = np.vstack([parent.jacobian, lever]) if has_offset else parent.jacobian
        norms = np.sqrt(np.einsum("ij,ij->i", columns, columns)) + 1e-150  # below this the squares underflow
        columns = _finite(columns / norms[:, None])
        damping = 10.0 ** self.random.uniform(-7, -3)
        whitening = np.linalg.inv(np.linalg.cholesky(columns @ columns.T + damping * np.eye(len(columns))))
        basis, block = whitening @ columns, self._block(pool)
        table, squares = (part[form == "power"][block] for part in (pool.tables, pool.squares))
        explained = basis @ parent.residuals
        products = table @ (np.vstack([basis, parent.residuals - explained @ basis]) * lever).T
        overlaps, products, lengths = products[:, :-1], products[:, -1], squares @ lever**2
        factors = products / np.maximum(lengths * (1 + damping) - (overlaps**2).sum(axis=1), 1e-300)
        before = parent.residuals @ parent.residuals
        left = before - explained @ explained - factors * products
        children = []
        for i in self._winners(pool, block, left, before, room - 2 - (form in ("term", "power", "exponential"))):
            g, a = pool.genes[block][i], float(factors[i])
            moves = (explained - a * overlaps[i]) @ whitening / norms
            moved = with_values(parent.gene, (values(parent.gene) + moves[: len(parent.jacobian)]).tolist())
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

    def prune(self, parent: Anatomy, site: Site) -> Gene:
        """The child in which the site is a parameter at its typical value."""
        weights = site.slope**2
        return grafted(parent.gene, site.path, parameter(float(np.sum(weights * site.value) / weights.sum())))


def _times(factor: float, gene: Gene) -> Gene:
    return join(MULTIPLY, parameter(float(factor)), gene)


def _finite(array: np.ndarray) -> np.ndarray:
    return np.where(np.abs(array) < 1e150, array, 0.0)
