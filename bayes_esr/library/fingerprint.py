"""Decides the e-graph's finer equivalence, by a fingerprint that two trees share when they differ only by spelling,
or by the order, signs and reciprocals of their parameters. Such trees are one *form*.

At each of a few probe points every parameter takes the four values t, -t, 1/t and -1/t. The 4^p curves so
obtained are the same set for all spellings of a form, so the fingerprint is a sum over them.
"""

from functools import cache
from itertools import permutations, product

import numpy as np

from bayes_esr.expressions import Domain, Operator, Tree, evaluate, parameter_names
from bayes_esr.expressions.operators import ADD, SUBTRACT

# Wide, so that |u| is told from u wherever a short u changes sign.
_POSITIVE = (0.7713, 1.2309, 0.3137, 1.9173, 0.0419, 4.3291, 0.0037, 11.719, 2.7851, 131.37)
_NEGATIVE = (-0.6491, -1.4177, -0.1193, -3.6413, -14.231)
_LARGE = (23.417, 5.2931)  # parameters for the same purpose: otherwise a*x + x + x would never be negative
_FREQUENCIES = np.array([2.3, 7.1])
_QUANTUM = 2.0**-34
_MODERATE = 1e3
_MOST_TRANSFERRED = 5  # parameters: there are p! 4^p arrangements to try


class Probe:
    """Holds the points at which forms are compared. Values have shape (trees, 4^parameters, points)."""

    def __init__(self, domain: Domain) -> None:
        random = np.random.default_rng(0)
        count = len(_POSITIVE) + len(_NEGATIVE) * bool(domain.signed) + bool(domain.with_zero)
        count += 3 * min(len(domain.names) - 1, 4)
        self.variables = {}
        for index, name in enumerate(domain.names):
            pool = _POSITIVE + _NEGATIVE * (name in domain.signed) + (0.0,) * (name in domain.with_zero)
            column = np.resize(pool, count) * random.uniform(0.96, 1.04, count)
            self.variables[name] = random.permutation(column) if index else column
        t = random.uniform(1.15, 1.9, count)
        t[:2] = _LARGE
        self.parameter = np.stack([t, -t, 1 / t, -1 / t])
        self._weights = random.normal(size=(count, 2)) / np.sqrt(count)

    @staticmethod
    def apply(op: Operator, *args: np.ndarray) -> np.ndarray:
        """Return the operator's values, with what is left of an exact cancellation set to zero."""
        with np.errstate(all="ignore"):
            values = op(*args)
            if op is ADD or op is SUBTRACT:
                values[np.abs(values) < 1e-12 * np.abs(args[0])] = 0
        return values

    def digest(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each tree's fingerprint, and whether that is reliable.

        A tree that is huge or tiny nearly everywhere hides terms in rounding error. Its fingerprint proves
        nothing, and it is never merged.
        """
        squashed = np.clip(values, -1e100, 1e100)
        size = np.abs(squashed)
        moderate = ((size < _MODERATE) & (size > 1 / _MODERATE)).reshape(len(values), -1)
        reliable = np.count_nonzero(moderate, axis=1) >= 0.08 * moderate.shape[1]
        reliable[~reliable] = ~values[~reliable].any(axis=(1, 2))
        size += 1
        squashed /= size
        squashed[np.isnan(squashed)] = 1.37
        curves = np.matmul(self._weights.T, squashed.reshape(-1, values.shape[2]).T)
        sums = np.cos(_FREQUENCIES[:, None, None] * curves + 1).reshape(4, len(values), -1).mean(axis=2)
        digest = np.full(len(values), values.shape[1], np.uint64)
        for column in np.rint(sums / _QUANTUM).astype(np.int64).view(np.uint64):
            digest = (digest ^ (digest >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15) + column
        return digest, reliable

    @staticmethod
    def is_log_of_parameter(values: np.ndarray) -> np.ndarray:
        """Flag the trees that are a multiple, or another odd function, of the logarithm of one of their parameters.

        Beside a second parameter, such a tree can deceive the fingerprint: here log(a)/log(b) is always 1 or -1.
        """
        found, stride = np.zeros(len(values), bool), 1
        while stride < values.shape[1]:
            t, minus, reciprocal = (values[:, turn * stride, 0] for turn in range(3))
            with np.errstate(invalid="ignore", over="ignore"):
                found |= (t == minus) & (np.abs(t + reciprocal) < 1e-9 * np.abs(t))
            stride *= 4
        return found

    def values(self, tree: Tree) -> np.ndarray:
        """Return the values of one tree, which may hold numbers and repeat its parameters."""
        names = parameter_names(tree)
        grid = self.parameter[_flips(len(names)).T]
        values = evaluate(tree, self.variables | dict(zip(names, grid)))
        return np.broadcast_to(values, (1, 4 ** len(names), self.parameter.shape[1]))

    def transfer(self, source: Tree, theta: np.ndarray, target: Tree) -> np.ndarray | None:
        """Return the parameters with which `target` draws the curve of `source`, another spelling of its form."""
        if source == target:
            return theta
        if len(theta) > _MOST_TRANSFERRED:
            return None
        generic = 1.2 + 0.137 * np.sqrt(np.arange(len(theta)) + 2.0)
        wanted = evaluate(source, self.variables | dict(zip(parameter_names(source), generic)))
        order, flips = _arrangements(len(theta))
        names = parameter_names(target)
        # Of many arrangements, one point rules out nearly all.
        for points in (slice(1), slice(None))[len(theta) < 3 :]:
            at = {name: column[points] for name, column in self.variables.items()}
            got = evaluate(target, at | dict(zip(names, _orbit(generic)[flips, order].T[:, :, None])))
            aim = np.broadcast_to(wanted, self.parameter.shape[1:])[points]
            got = np.broadcast_to(got, (len(order), len(aim)))
            with np.errstate(all="ignore"):
                differs = (np.abs(got - aim) > 1e-7 * np.abs(aim)) & (np.abs(aim) < 1e30) & (np.abs(aim) > 1e-30)
            order, flips = order[~differs.any(axis=1)], flips[~differs.any(axis=1)]
        return _orbit(theta)[flips[0], order[0]] if len(order) else None


def _orbit(theta: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", over="ignore"):
        return np.stack([theta, -theta, 1 / theta, -1 / theta])


@cache
def _flips(count: int) -> np.ndarray:
    return np.array(list(product(range(4), repeat=count)), np.int8).reshape(4**count, count)


@cache
def _arrangements(count: int) -> tuple[np.ndarray, np.ndarray]:
    orders = np.array(list(permutations(range(count))), np.int8)
    return np.repeat(orders, 4**count, axis=0), np.tile(_flips(count), (len(orders), 1))
