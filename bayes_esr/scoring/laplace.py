"""The Bayesian evidence in Laplace's approximation."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import Any

import jax
import numpy as np

from bayes_esr.expressions.elementary import magnitude
from bayes_esr.fitting import Fits, Fitter, curvature
from bayes_esr.fitting.kernels import NORMAL_PENALTY, Penalty
from bayes_esr.fitting.optimum import Optimum, polish_trees, spreads
from bayes_esr.likelihoods.nuisance import Nuisance, prior_range
from bayes_esr.scoring.bounded_nuisances import log_edge_integral
from bayes_esr.scoring.criteria import Criterion

_WIDTH = 3  # of the default prior, in units of the parameter or its error, whichever is larger
_CLEAR = 3  # errors between a nuisance and its bounds, beyond which it is integrated as a Gaussian
_SKEWED = 0.3  # relative error of a positive nuisance beyond which it is not
_CHUNK = 2**16  # screened fits at once
_HALF_LOG_2PI = math.log(2 * math.pi) / 2


def default_widths(theta: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Of the default prior, a normal at zero. A parameter with no finite error goes by its size alone."""
    return _WIDTH * np.where(np.isfinite(errors) & (errors > 0), np.maximum(np.abs(theta), errors), magnitude(theta))


def _log_gaussian(hessian: np.ndarray) -> float:
    """log of the integral of exp(-x H x / 2)."""
    scaled, scales = curvature.correlation(hessian)
    return float(len(hessian) * _HALF_LOG_2PI - np.log(scales).sum() - np.linalg.slogdet(scaled)[1] / 2)


def _is_smooth(mode: Optimum, name: str, error: float) -> bool:
    """Whether a Gaussian describes a nuisance that has this error in its coordinate."""
    spec = mode.fitter.likelihood.nuisance[name]
    room = min(abs(mode.coordinates[name] - bound) for bound in spec.bounds)
    return room > _CLEAR * error and not (spec.logarithmic and error > _SKEWED)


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

    def log_prior(self, theta: np.ndarray) -> np.ndarray:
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
        optima = [self._likeliest_mirror(each) for each in optima]
        values = self.minus_log_z(self.modes(optima, fitter), optima)
        return [(value - best.fit.cost, best) for value, best in zip(values, optima)]

    def widths(self, theta: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Each parameter divided by its width follows `prior`, or by default a standard normal."""
        return default_widths(theta, errors) if self.prior is None else np.ones(len(theta))

    def modes(self, optima: Sequence[Optimum], fitter: Fitter) -> list[Optimum]:
        """The maximum of the posterior that lies nearest each maximum of the likelihood."""
        starts = [self._inside(self._likeliest_mirror(each).theta) for each in optima]
        widths = [self.widths(each.theta, spread.errors) for each, spread in zip(optima, spreads(optima))]
        free = fitter.full.objective.free
        nuisance = np.array([[each.coordinates[name] for name in free] for each in optima])
        trees = [each.tree for each in optima]
        return polish_trees(fitter, trees, starts, nuisance, widths=widths, penalty=self._penalty)

    def _inside(self, theta: np.ndarray) -> np.ndarray:
        """The nearest point a little way inside the prior's support."""
        if self.prior is None:
            return theta
        low, high = (
            bound + 1e-3 * (self._typical - bound) if math.isfinite(bound) else bound for bound in self._penalty[1:]
        )
        return np.where(np.isfinite(self.log_prior(theta)), theta, theta.clip(low, high))

    def _likeliest_mirror(self, optimum: Optimum) -> Optimum:
        if self.prior is None or len(optimum.mirrors) == 1:
            return optimum
        return optimum.mirrored(optimum.mirrors[self.log_prior(optimum.mirrors * optimum.theta).sum(axis=1).argmax()])

    def minus_log_z(self, modes: Sequence[Optimum], optima: Sequence[Optimum]) -> list[float]:
        """Of each function, given the maxima of its posterior and of its likelihood."""
        return list(map(self._minus_log_z, modes, optima, (spread.is_regular for spread in spreads(optima))))

    def _minus_log_z(self, mode: Optimum, best: Optimum, is_regular: bool) -> float:
        if not mode.is_defined or not np.isfinite(mode.fit.penalty):
            return math.inf
        count, units, specs = mode.count, magnitude(mode.theta), mode.fitter.likelihood.nuisance
        hessian = self.hessian(mode)
        # Correlations and mirror images both raise Z. A singular fit gets neither, so redundancy never pays.
        regular = is_regular and bool(curvature.is_definite(hessian, rounding=1e-16))
        if not regular:
            hessian = np.diag(np.diagonal(hessian))
        errors = np.sqrt(np.diagonal(curvature.covariance(hessian, True)))
        smooth = [name for name, error in zip(mode.loose, errors[count:]) if _is_smooth(mode, name, error)]
        kept = np.r_[:count, [count + mode.loose.index(name) for name in smooth]].astype(int)
        hessian = hessian[np.ix_(kept, kept)]

        log_z = np.log(units).sum() - mode.fit.cost - mode.fit.penalty + self._log_volume(hessian, mode, best)
        for name, spec in specs.items():
            if name not in smooth:
                scaled, scales = curvature.correlation(hessian[:count, :count])
                precisions, axes = np.linalg.eigh(scaled)
                axes = (axes / np.sqrt(precisions.clip(min=1e-16))).T * units / scales
                log_z += log_edge_integral(mode, name, axes, follow=regular)
            elif spec.measurement is None:
                log_z -= math.log(spec.bounds[1] - spec.bounds[0])
            elif spec.logarithmic:  # its prior is already in the cost, as a density in the value itself
                log_z += mode.coordinates[name]
        return -float(log_z + (math.log(self._copies(mode, errors[:count] * units)) if regular else 0))

    def hessian(self, mode: Optimum) -> np.ndarray:
        """Of -log(L * prior), like `Optimum.hessian`. No direction is much flatter than its prior."""
        own = np.pad(mode.fit.penalty_curvature, (0, len(mode.loose)))
        hessian, least = mode.hessian + np.diag(own), np.abs(own)
        if self.prior is not None:
            # A width of 1 / density makes the prior integrate to 1. A range's own ends cut the Gaussian instead.
            span = self._penalty.high - self._penalty.low
            density = 0.01 / span if math.isfinite(span) else np.exp(self.log_prior(self._inside(mode.theta)))
            least[: mode.count] = np.maximum(least[: mode.count], 2 * np.pi * (density * magnitude(mode.theta)) ** 2)
        np.fill_diagonal(hessian, np.maximum(np.abs(np.nan_to_num(np.diagonal(hessian))), least).clip(min=1e-300))
        return hessian

    def _log_volume(self, hessian: np.ndarray, mode: Optimum, best: Optimum) -> float:
        """log of the integral of the Gaussian about the mode, as far as the prior's support reaches."""
        low, high = self._penalty[1:]
        if math.isinf(low) and math.isinf(high):
            return _log_gaussian(hessian)
        from scipy.special import erf, erfcx

        room = np.full((2, len(hessian)), np.inf)
        room[:, : mode.count] = np.array([mode.theta - low, high - mode.theta]) / magnitude(mode.theta)
        held = room.min(axis=0) <= 0
        inner = hessian[np.ix_(~held, ~held)]
        errors = np.sqrt(np.diagonal(curvature.covariance(inner, True)))
        total = _log_gaussian(inner) + np.log(erf(room[:, ~held] / errors / math.sqrt(2)).mean(axis=0)).sum()
        if held.any():
            # There the density falls as a Gaussian's tail does. What the bound took from L says how far out.
            order = np.argsort(~held, kind="stable")
            precisions = np.abs(np.diagonal(curvature.marginalise(hessian[np.ix_(order, order)], held.sum())))
            depth = math.sqrt(max(mode.fit.cost - best.fit.cost, 0) / held.sum())
            with np.errstate(divide="ignore"):
                widths = erfcx(depth) * np.sqrt(np.pi / 2 / precisions)
            total += np.log(np.minimum(widths, room.max(axis=0)[held])).sum()
        return float(total)

    def _copies(self, mode: Optimum, errors: np.ndarray) -> float:
        """The mirror images of the mode, each weighted by its prior.

        A pair at d errors from zero counts as 2 Phi(d): two modes if they are well apart, and one at zero.
        """
        signs = mode.mirrors
        if len(signs) == 1:
            return 1
        tails = [math.erfc(d / math.sqrt(2)) for d in ((signs < 0) * np.abs(mode.theta) / errors).max(axis=1)]
        weights = np.ones(len(signs))
        if self.prior is not None:
            log_priors = self.log_prior(signs * mode.theta).sum(axis=1)
            weights = np.exp(log_priors - log_priors[0]) if np.isfinite(log_priors[0]) else np.eye(len(signs))[0]
        return float(weights.sum() / (weights @ [tail / (2 - tail) for tail in tails]))

    def estimate(self, fits: Fits, counts: np.ndarray) -> np.ndarray:
        chunks = [slice(start, start + _CHUNK) for start in range(0, len(counts), _CHUNK)]
        return np.concatenate([self._estimate(fits.take(chunk), counts[chunk]) for chunk in chunks])

    def _estimate(self, fits: Fits, counts: np.ndarray) -> np.ndarray:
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
            size = magnitude(fits.theta)
            densities = [
                self.log_prior(sign * size**power * shift) + power * np.log(size)
                for sign, power in product((1, -1), repeat=2)
                for shift in (1, 1 / (1 + errors))
            ]
        return volume - np.where(used, np.max(densities, axis=0) + np.log(widths) + _HALF_LOG_2PI, 0).sum(axis=1)
