"""The population from which the true x are drawn, where x is measured with errors.

The true values of all the variables follow one multivariate Gaussian (Kelly 2007, arXiv:0705.2774). The density of
the exact variables does not depend on f, so only the uncertain ones are modelled, each given those before it:

    t_j = mean_j + sum over l of slope_jl (t_l - mean_l) + width_j * (standard normal noise),

where l runs over the exact variables, whose means are the sample's, and over the earlier uncertain ones.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayes_esr.expressions.elementary import namespace
from bayes_esr.likelihoods.nuisance import Nuisance

_MOST_FITTED_SLOPES = 6  # each is one more dimension in every fit
_EM_STEPS, _EM_ROWS = 30, 20_000


class Conditional(NamedTuple):
    """The true x of each row given its measured x, for k uncertain variables.

    Attributes:
        shift: k arrays, from the measured x to the expected true x.
        covariance: of the true x, by places (a, b) with b <= a. It lacks those that are known to be zero.
        deviations: k pairs of independent deviations of the measured x from the population, and their errors.
    """

    shift: list[Any]
    covariance: dict[tuple[int, int], Any]
    deviations: list[tuple[Any, Any]]


class TrueX:
    """The population's parameters, and what it says about each row. Points and errors are (rows, variables).

    Attributes:
        uncertain, exact: indices of the variables that have errors, and of the others on which those may depend.
        slopes: the name of each slope, by the indices (j, l) of its variables.
        nuisance: the parameters that are fitted together with f.
        held: any further slopes, at the values that x alone gives. Those that matter least are held.
    """

    def __init__(self, names: Sequence[str], x: np.ndarray, errors: np.ndarray, independent: bool) -> None:
        self.names, self.centres = tuple(names), x.mean(axis=0)
        self.uncertain = np.flatnonzero(errors.any(axis=0)).tolist()
        self.exact = [] if independent else _independent_columns(x, np.flatnonzero(~errors.any(axis=0)).tolist())
        self.slopes = {
            (j, other): f"{names[j]}_on_{names[other]}"
            for place, j in enumerate([] if independent else self.uncertain)
            for other in self.exact + self.uncertain[:place]
        }
        self.held: dict[str, float] = {}
        self.nuisance: dict[str, Nuisance] = {}
        spreads = {j: float(np.hypot(x[:, j].std(), errors[:, j].mean())) for j in self.exact + self.uncertain}
        best = self.estimate(x, errors) if self.slopes else {}
        for j in self.uncertain:
            column, spread, name = x[:, j], spreads[j], names[j]
            self.nuisance[f"{name}_mean"] = Nuisance(column.min() - spread, column.max() + spread, column.mean())
            start = best.get(f"{name}_width", spread)
            self.nuisance[f"{name}_width"] = Nuisance(1e-3 * start, 10 * spread, start, logarithmic=True)
        if not self.slopes:
            return
        # A slope's own error matters to f in so far as the errors in x rival the population's widths.
        share = {j: np.mean(errors[:, j] ** 2) / best[f"{names[j]}_width"] ** 2 for j in self.uncertain}
        ranked = sorted(self.slopes, key=lambda pair: -max(share.get(index, 0) for index in pair))
        for (j, other), name in self.slopes.items():
            reach = 10 * (abs(best[name]) + spreads[j] / spreads[other])
            if (j, other) in ranked[:_MOST_FITTED_SLOPES]:
                self.nuisance[name] = Nuisance(best[name] - reach, best[name] + reach, best[name])
            else:
                self.held[name] = best[name]

    def _population(self, x: np.ndarray, values: Mapping[str, Any]) -> tuple[list[Any], list[dict[int, Any]]]:
        """Return each uncertain variable's mean given the exact ones, and its row of the Cholesky factor, by place."""
        values = self.held | dict(values)
        offsets: dict[int, Any] = {index: x[:, index] - self.centres[index] for index in self.exact}
        factor: dict[int, dict[int, Any]] = {}
        for place, j in enumerate(self.uncertain):
            slopes = {other: values[name] for (own, other), name in self.slopes.items() if own == j}
            offsets[j] = sum(slope * offsets[other] for other, slope in slopes.items())
            row = {place: values[f"{self.names[j]}_width"]}
            for other, slope in slopes.items():
                row |= {b: row.get(b, 0) + slope * entry for b, entry in factor.get(other, {}).items()}
            factor[j] = row
        return [values[f"{self.names[j]}_mean"] + offsets[j] for j in self.uncertain], list(factor.values())

    def condition(self, x: np.ndarray, errors: np.ndarray, values: Mapping[str, Any]) -> Conditional:
        """Condition the population on one measured variable after another, in NumPy or JAX as `values` are.

        The small matrices are written out entry by entry, which compiles to one loop over the rows.
        """
        means, rows = self._population(x, values)
        shift, deviations = [mean - x[:, j] for j, mean in zip(self.uncertain, means)], []
        pairs = [(a, b) for a in range(len(rows)) for b in range(a + 1) if a == b or self.slopes]
        covariance = {(a, b): sum(rows[a][c] * entry for c, entry in rows[b].items()) for a, b in pairs}
        for place, j in enumerate(self.uncertain):
            column = {a + b - place: entry for (a, b), entry in covariance.items() if place in (a, b)}
            total, own = column[place] + errors[:, j] ** 2, shift[place]
            deviations.append((-own, namespace(total).sqrt(total)))
            # The variable's own entries are products, since as differences they would lose their digits.
            left = errors[:, j] ** 2 / total
            for a, entry in column.items():
                shift[a] = own * left if a == place else shift[a] - entry * own / total
            for a, b in pairs:
                if place in (a, b):
                    covariance[a, b] = covariance[a, b] * left
                elif self.slopes:
                    covariance[a, b] = covariance[a, b] - column[a] * column[b] / total
        return Conditional(shift, covariance, deviations)

    def expected(self, x: np.ndarray, errors: np.ndarray, values: Mapping[str, float]) -> np.ndarray:
        """Return the expected true x of each row."""
        points = np.array(x)
        points[:, self.uncertain] += np.transpose(self.condition(x, errors, values).shift)
        return points

    def draw(
        self, x: np.ndarray, errors: np.ndarray, values: Mapping[str, float], random: np.random.Generator
    ) -> np.ndarray:
        """Draw each row's true x given its measured x, by adding the error that `expected` makes on a mock."""
        (means, rows), true = self._population(x, values), np.array(x)
        noise = random.standard_normal((len(rows), len(x)))
        for j, mean, row in zip(self.uncertain, means, rows):
            true[:, j] = mean + sum(entry * noise[place] for place, entry in row.items())
        mock = true + errors * random.standard_normal(x.shape)
        return self.expected(x, errors, values) + (true - self.expected(mock, errors, values))

    def estimate(self, x: np.ndarray, errors: np.ndarray) -> dict[str, float]:
        """Return the parameters that x alone gives: by moments, and then with slopes by expectation-maximisation."""
        count = x.shape[1]
        measured, noise = np.cov(x.T, bias=True).reshape(count, count), np.mean(errors**2, axis=0)
        least = np.maximum(0.01 * np.diag(measured), 1e-6 * noise)
        values = self._from_moments(x.mean(axis=0), measured - np.diag(noise), least)
        if self.slopes and len(x) > _EM_ROWS:
            rows = np.random.default_rng(0).choice(len(x), _EM_ROWS, replace=False)
            x, errors = x[rows], errors[rows]
        for _ in range(_EM_STEPS if self.slopes else 0):
            true, given = np.array(x), self.condition(x, errors, values)
            true[:, self.uncertain] += np.transpose(given.shift)
            moments = np.cov(true.T, bias=True)
            for (a, b), entry in given.covariance.items():
                j, other = self.uncertain[a], self.uncertain[b]
                moments[j, other] = moments[other, j] = moments[j, other] + np.mean(entry)
            values = self._from_moments(true.mean(axis=0), moments, 1e-6 * noise)
        return values

    def _from_moments(self, mean: np.ndarray, covariance: np.ndarray, least: np.ndarray) -> dict[str, float]:
        """Regress each uncertain variable on those before it. The square of its width is at least `least`."""
        values: dict[str, float] = {}
        covariance = np.array(covariance)
        for j in self.uncertain:
            others = [other for own, other in self.slopes if own == j]
            scales = np.sqrt(np.diag(covariance)[others])
            correlation = covariance[np.ix_(others, others)] / scales / scales[:, None]
            slopes = np.linalg.pinv(correlation, hermitian=True) @ (covariance[others, j] / scales) / scales
            explained = slopes @ covariance[others, j]
            variance = max(covariance[j, j] - explained, least[j])
            covariance[j, j] = explained + variance
            centres = [self.centres[k] if k in self.exact else values[f"{self.names[k]}_mean"] for k in others]
            values[f"{self.names[j]}_mean"] = float(mean[j] + slopes @ (centres - mean[others]))
            values[f"{self.names[j]}_width"] = float(np.sqrt(variance))
            values |= {self.slopes[j, other]: float(slope) for other, slope in zip(others, slopes)}
        return values


def _independent_columns(x: np.ndarray, indices: list[int]) -> list[int]:
    """Return those of the columns that are neither constant nor a linear function of earlier ones."""
    kept: list[int] = []
    for index in indices:
        if np.ptp(x[:, index]) > 0:
            centred = x[:, [*kept, index]] - x[:, [*kept, index]].mean(axis=0)
            if np.linalg.matrix_rank(centred / np.linalg.norm(centred, axis=0), tol=1e-6) > len(kept):
                kept.append(index)
    return kept
