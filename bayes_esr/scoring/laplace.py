"""The Bayesian evidence in Laplace's approximation."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import Any

import jax
import numpy as np

from bayes_esr.fitting import Fitter, Rough, curvature
from bayes_esr.fitting.kernels import NORMAL_PENALTY, Penalty
from bayes_esr.fitting.objective import unit
from bayes_esr.likelihoods.nuisance import Nuisance, prior_range
from bayes_esr.scoring.criteria import Criterion
from bayes_esr.scoring.optimum import Optimum, polish_trees

_WIDTH = 3  # of the default prior, in units of the parameter or its error, whichever is larger
_SEPARATE = 2  # errors from zero, beyond which a mode and its mirror image are two
_CHUNK = 2**16  # screened fits at once
_HALF_LOG_2PI = math.log(2 * math.pi) / 2


def default_widths(theta: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Of the default prior, a normal at zero. A parameter with no finite error goes by its size alone."""
    return _WIDTH * np.where(np.isfinite(errors) & (errors > 0), np.maximum(np.abs(theta), errors), unit(theta))


class Laplace(Criterion):
    """The parameter cost is -log Z less -log L, with Z expanded about the posterior's mode.

    `prior` is a NumPyro distribution for every parameter, or None for the default.
    """

    name = "laplace"

    def __init__(self, prior: Any = None) -> None:
        self.prior, self.by_spelling = prior, prior is not None
        self._penalty = NORMAL_PENALTY
        if prior is not None:
            low, high = prior_range("parameter_prior", prior)
            self._penalty = Penalty(prior.log_prob, low, high)

    def _log_prior(self, theta: np.ndarray) -> np.ndarray:
        """Under the user's prior, for each element."""
        inside = (theta > self._penalty.low) & (theta < self._penalty.high)
        size = 2 ** theta.size.bit_length()  # few shapes, since JAX compiles for each
        with jax.enable_x64(True):
            values = np.asarray(self.prior.log_prob(np.resize(np.where(inside, theta, self._typical), size)))
        return np.where(inside, values[: theta.size].reshape(theta.shape), -np.inf)

    @cached_property
    def _typical(self) -> float:
        return Nuisance.of("parameter_prior", self.prior).start

    def costs(self, optima: Sequence[Optimum], fitter: Fitter) -> list[tuple[float, Optimum]]:
        if self.prior is None:
            widths = [default_widths(each.theta, each.errors) for each in optima]
            starts = [each.theta for each in optima]
        else:
            optima = [self._likeliest_mirror(each) for each in optima]
            widths = [np.ones(each.count) for each in optima]
            starts = [self._inside(each.theta) for each in optima]
        free = fitter.whole.objective.free
        nuisance = np.array([[each.coordinates[name] for name in free] for each in optima])
        modes = polish_trees(
            fitter, [each.tree for each in optima], starts, nuisance, widths=widths, penalty=self._penalty
        )
        return [(self._minus_log_z(mode, best) - best.fit.cost, best) for mode, best in zip(modes, optima)]

    def _inside(self, theta: np.ndarray) -> np.ndarray:
        """The nearest point a little way inside the prior's support."""
        low, high = (
            bound + 1e-3 * (self._typical - bound) if math.isfinite(bound) else bound for bound in self._penalty[1:]
        )
        return np.where(np.isfinite(self._log_prior(theta)), theta, theta.clip(low, high))

    def _likeliest_mirror(self, optimum: Optimum) -> Optimum:
        if len(optimum.mirrors) == 1:
            return optimum
        return optimum.mirrored(optimum.mirrors[self._log_prior(optimum.mirrors * optimum.theta).sum(axis=1).argmax()])

    def _minus_log_z(self, mode: Optimum, best: Optimum) -> float:
        if not mode.is_defined or not np.isfinite(mode.fit.penalty):
            return math.inf
        count, units = mode.count, unit(mode.theta)
        specs = [mode.fitter.likelihood.nuisance[name] for name in mode.loose]
        hessian = mode.hessian + np.diag(np.pad(mode.fit.penalty_curvature, (0, len(specs))))
        total = mode.fit.cost + mode.fit.penalty - np.log(units).sum() - len(hessian) * _HALF_LOG_2PI

        # A posterior is no wider than a prior with edges, however flat the likelihood is.
        ranges = [*np.broadcast_to(self._penalty.high - self._penalty.low, count) / units]
        for name, spec in zip(mode.loose, specs):
            ranges.append(spec.bounds[1] - spec.bounds[0])
            if spec.measurement is None:
                total += math.log(ranges[-1])
            elif spec.logarithmic:  # its prior is already in the cost, as a density in the value itself
                total -= mode.coordinates[name]
        with np.errstate(over="ignore"):
            least = np.maximum(
                2 * np.pi / np.square(ranges), np.pad(np.abs(mode.fit.penalty_curvature), (0, len(specs)))
            )
        np.fill_diagonal(hessian, np.maximum(np.abs(np.diagonal(hessian)), least))
        scaled, scales = curvature.correlation(hessian)
        total += np.log(np.where(scales > 0, scales, 1)).sum()
        # Correlations and mirror images both raise Z. A singular fit gets neither, so redundancy never pays.
        if not best.is_regular or not curvature.is_definite(hessian, rounding=1e-16):
            return float(total)
        errors = np.sqrt(np.diagonal(curvature.covariance(hessian, True))[:count]) * units
        return float(total + np.linalg.slogdet(scaled)[1] / 2 - math.log(self._modes(mode, errors)))

    def _modes(self, mode: Optimum, errors: np.ndarray) -> float:
        """The mirror images of the mode, each weighted by its prior. Those that overlap it count once."""
        signs = mode.mirrors
        overlapping = ((signs > 0) | (np.abs(mode.theta) < _SEPARATE * errors)).all(axis=1)
        weights = np.ones(len(signs))
        if self.prior is not None and len(signs) > 1:
            log_priors = self._log_prior(signs * mode.theta).sum(axis=1)
            weights = np.exp(log_priors - log_priors[0]) if np.isfinite(log_priors[0]) else np.eye(len(signs))[0]
        return float(weights.sum() / weights[overlapping].sum())

    def estimate(self, fits: Rough, counts: np.ndarray) -> np.ndarray:
        chunks = [slice(start, start + _CHUNK) for start in range(0, len(counts), _CHUNK)]
        return np.concatenate([self._estimate(fits.take(chunk), counts[chunk]) for chunk in chunks])

    def _estimate(self, fits: Rough, counts: np.ndarray) -> np.ndarray:
        identity = np.eye(fits.theta.shape[1])
        used = np.arange(len(identity)) < counts[:, None]
        regular = curvature.is_definite(fits.curvature, rounding=1e-7)
        errors = np.sqrt(np.abs(np.diagonal(curvature.covariance(fits.curvature, regular), axis1=1, axis2=2)))
        widths = default_widths(np.ones_like(errors), errors)
        scaled, scales = curvature.correlation(fits.curvature + identity / widths[:, None] ** 2)
        volume = np.log(scales * widths).sum(axis=1) + np.where(regular, np.linalg.slogdet(scaled)[1] / 2, 0)
        if self.prior is None:
            return volume + (used / widths**2).sum(axis=1) / 2
        # Some spelling may hold the negative or the reciprocal of each parameter, or one an error away.
        with np.errstate(all="ignore"):
            size = unit(fits.theta)
            densities = [
                self._log_prior(sign * size**power * shift) + power * np.log(size)
                for sign, power in product((1, -1), repeat=2)
                for shift in (1, 1 / (1 + errors))
            ]
        return volume - np.where(used, np.max(densities, axis=0) + np.log(widths) + _HALF_LOG_2PI, 0).sum(axis=1)
