"""The Bayesian evidence in Laplace's approximation. The parameter cost is -log Z less -log L."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from bayes_esr.expressions.elementary import magnitude
from bayes_esr.fitting import Fits, curvature
from bayes_esr.fitting.optimum import Optimum
from bayes_esr.fitting.uncertainty import Uncertainty
from bayes_esr.scoring.bounded_nuisances import log_edge_integral
from bayes_esr.scoring.coordinates import UNRESOLVED, estimated_curvatures
from bayes_esr.scoring.criteria import Criterion
from bayes_esr.scoring.parameter_priors import WIDTH, NaturalPrior, WrittenPrior, natural_priors

_CLEAR = 3  # errors between a nuisance and its bounds, beyond which it is integrated as a Gaussian
_SKEWED = 0.3  # relative error of a positive nuisance beyond which it is not
_HALF_LOG_2PI = math.log(2 * math.pi) / 2
_LEAST_COST = math.log(1 + WIDTH**2) / 2  # of a parameter under the default prior, in the limit of a large error


class Expansion(NamedTuple):
    """A Gaussian that stands for L times the prior.

    Attributes:
        mode: the fit about which it is taken.
        hessian: of -log(L * prior), in the coordinates of `Optimum.hessian`.
        log_height: of its peak, as a density in those coordinates of the parameters.
        is_regular: whether correlations are in the Hessian.
    """

    mode: Optimum
    hessian: np.ndarray
    log_height: float
    is_regular: bool


def laplace_for(parameter_prior: Any) -> "Laplace":
    """Return the criterion for `None`, the default prior, or for any prior that `WrittenPrior` takes."""
    return NaturalLaplace() if parameter_prior is None else WrittenLaplace(WrittenPrior(parameter_prior))


def _log_gaussian(hessian: np.ndarray) -> float:
    """Return the log of the integral of exp(-x H x / 2)."""
    scaled, scales = curvature.correlation(hessian)
    return float(len(hessian) * _HALF_LOG_2PI - np.log(scales).sum() - np.linalg.slogdet(scaled)[1] / 2)


def _is_smooth(mode: Optimum, name: str, error: float) -> bool:
    """Say whether a Gaussian describes a nuisance that has this error in its coordinate."""
    spec = mode.fitter.likelihood.nuisance[name]
    room = min(abs(mode.coordinates[name] - bound) for bound in spec.bounds)
    return room > _CLEAR * error and not (spec.logarithmic and error > _SKEWED)


def _expansion(mode: Optimum, hessian: np.ndarray, log_height: float, is_regular: bool) -> Expansion:
    """Drop the correlations of a Hessian that is not positive definite, which can only lower the evidence."""
    is_regular = is_regular and bool(curvature.is_definite(hessian, rounding=curvature.NULL))
    diagonal = np.abs(np.nan_to_num(hessian.diagonal())).clip(min=1e-300)
    hessian = hessian if is_regular else np.zeros_like(hessian)
    np.fill_diagonal(hessian, diagonal)
    return Expansion(mode, hessian, log_height, is_regular)


class Laplace(Criterion):
    """The evidence, with the parameters integrated as a Gaussian and the nuisances under their own priors."""

    name = "laplace"

    def expansions(
        self, optima: Sequence[Optimum], spreads: Sequence[Uncertainty], modes: Sequence[Optimum]
    ) -> list[Expansion]:
        """Return the Gaussian for each maximum of the likelihood."""
        raise NotImplementedError

    def costs(self, optima: Sequence[Optimum], spreads: Sequence[Uncertainty], modes: Sequence[Optimum]) -> list[float]:
        with np.errstate(all="ignore"):
            return [
                -self.log_z(each, best) - best.fit.cost
                for each, best in zip(self.expansions(optima, spreads, modes), optima)
            ]

    def log_z(self, expansion: Expansion, best: Optimum) -> float:
        """Integrate the Gaussian of the fit `best`."""
        mode, hessian, log_z, is_regular = expansion
        if not math.isfinite(log_z):
            return -math.inf
        count, specs = mode.count, mode.fitter.likelihood.nuisance
        moves = (magnitude(mode.theta)[:, None] * mode.fit.basis).T  # of the parameters, for each coordinate
        smooth: list[str] = []
        if mode.loose:
            errors = np.sqrt(np.diagonal(curvature.covariance(hessian)))
            smooth = [name for name, error in zip(mode.loose, errors[count:]) if _is_smooth(mode, name, error)]
            kept = np.r_[:count, [count + mode.loose.index(name) for name in smooth]].astype(int)
            hessian = hessian[np.ix_(kept, kept)]
        for name, spec in specs.items():
            if name not in smooth:
                scaled, scales = curvature.correlation(hessian[:count, :count])
                precisions, axes = np.linalg.eigh(scaled)
                axes = ((axes / np.sqrt(precisions.clip(min=1e-16))).T / scales) @ moves
                log_z += log_edge_integral(mode, name, axes, follow=is_regular)
            elif spec.measurement is None:
                log_z -= math.log(spec.bounds[1] - spec.bounds[0])
            elif spec.logarithmic:  # its prior is already in the cost, as a density in the value itself
                log_z += mode.coordinates[name]
        return float(log_z + self._log_integral(expansion._replace(hessian=hessian), best))

    def _log_integral(self, expansion: Expansion, best: Optimum) -> float:
        return _log_gaussian(expansion.hessian)


class NaturalLaplace(Laplace):
    """The evidence under the default prior. Both factors are Gaussians, so the posterior's mode needs no fit."""

    def expansions(
        self, optima: Sequence[Optimum], spreads: Sequence[Uncertainty], modes: Sequence[Optimum]
    ) -> list[Expansion]:
        return list(map(self._expand, optima, spreads, natural_priors(optima, spreads)))

    @staticmethod
    def _expand(best: Optimum, spread: Uncertainty, prior: NaturalPrior) -> Expansion:
        count, hessian, whitening = best.count, best.hessian.copy(), prior.whitening @ best.fit.basis
        if not (spread.is_regular and (not best.loose or curvature.is_definite(hessian, rounding=curvature.NULL))):
            root, hessian = spread.fisher @ best.fit.basis, np.diag(np.abs(hessian.diagonal()))
            hessian[:count, :count] = root.T @ root
        hessian[:count, :count] += whitening.T @ whitening
        # A direction that the data leave free costs what one that they barely see does, so redundancy never pays.
        log_height = -best.fit.cost - _LEAST_COST * np.count_nonzero(~spread.axes.any(axis=1))
        log_height += np.linalg.slogdet(prior.whitening)[1] + np.linalg.slogdet(best.fit.basis)[1]
        expansion = _expansion(best, hessian, 0, True)
        slope = whitening.T @ prior.centre
        shift = slope @ curvature.covariance(expansion.hessian)[:count, :count] @ slope
        misfit = max(prior.centre @ prior.centre - shift, 0) / 2
        return expansion._replace(log_height=log_height - misfit - count * _HALF_LOG_2PI)

    def estimate(self, fits: Fits, counts: np.ndarray, logarithmic: np.ndarray) -> np.ndarray:
        curvatures = estimated_curvatures(fits.curvature, fits.theta, logarithmic)
        return (
            counts * _LEAST_COST + np.log(curvatures, where=curvatures > UNRESOLVED, out=0 * curvatures).sum(axis=1) / 2
        )


class WrittenLaplace(Laplace):
    """The evidence under a prior on the parameters as written, expanded about the posterior's mode."""

    prior: WrittenPrior
    by_spelling = True

    def __init__(self, prior: WrittenPrior) -> None:
        self.prior, self.by_sign = prior, prior.distribution is not None

    def preferred_mirror(self, optimum: Optimum) -> Optimum:
        """Return the mirror image that the prior finds likeliest."""
        optimum = super().preferred_mirror(optimum)
        if self.prior.distribution is None or len(optimum.mirrors) == 1:
            return optimum
        densities = self.prior.log_density(optimum.mirrors * optimum.theta).sum(axis=1)
        return optimum.mirrored(optimum.mirrors[densities.argmax()])

    def expansions(
        self, optima: Sequence[Optimum], spreads: Sequence[Uncertainty], modes: Sequence[Optimum]
    ) -> list[Expansion]:
        return list(map(self._expand, modes, spreads))

    def _expand(self, mode: Optimum, spread: Uncertainty) -> Expansion:
        """Add the prior's curvature, and keep every direction from being much flatter than its prior."""
        own = np.pad(mode.fit.penalty_curvature, (0, len(mode.loose)))
        hessian, least, sizes = mode.hessian + np.diag(own), np.abs(own), magnitude(mode.theta)
        if self.prior.distribution is not None:
            # A width of 1 / density makes the prior integrate to 1. A range's own ends cut the Gaussian instead.
            span = self.prior.penalty.high - self.prior.penalty.low
            density = np.exp(self.prior.log_density(self.prior.inside(mode.theta)))
            density = np.minimum(density, 0.01 / span) if math.isfinite(span) else density
            least[: mode.count] = np.maximum(least[: mode.count], 2 * np.pi * (density * sizes) ** 2)
        np.fill_diagonal(hessian, np.maximum(np.abs(np.nan_to_num(np.diagonal(hessian))), least))
        log_height = np.log(sizes).sum() - mode.fit.cost - mode.fit.penalty if mode.is_defined else -math.inf
        return _expansion(mode, hessian, log_height, spread.is_regular)

    def _log_integral(self, expansion: Expansion, best: Optimum) -> float:
        mode, hessian, _, is_regular = expansion
        errors = np.sqrt(np.diagonal(curvature.covariance(hessian)))[: mode.count] * magnitude(mode.theta)
        return self._log_volume(hessian, mode, best) + (math.log(self._copies(mode, errors)) if is_regular else 0)

    def _log_volume(self, hessian: np.ndarray, mode: Optimum, best: Optimum) -> float:
        """Return the log of the integral of the Gaussian about the mode, as far as the prior's support reaches."""
        low, high = self.prior.penalty[1:]
        if math.isinf(low) and math.isinf(high):
            return _log_gaussian(hessian)
        from scipy.special import erf, erfcx

        room = np.full((2, len(hessian)), np.inf)
        room[:, : mode.count] = np.array([mode.theta - low, high - mode.theta]) / magnitude(mode.theta)
        held = room.min(axis=0) <= 0
        inner = hessian[np.ix_(~held, ~held)]
        errors = np.sqrt(np.diagonal(curvature.covariance(inner)))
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
        """Count the mirror images of the mode, each weighted by its prior.

        A pair at d errors from zero counts as 2 Phi(d): two modes if they are well apart, and one at zero.
        """
        signs = mode.mirrors
        if len(signs) == 1:
            return 1
        tails = [math.erfc(d / math.sqrt(2)) for d in ((signs < 0) * np.abs(mode.theta) / errors).max(axis=1)]
        weights = np.ones(len(signs))
        if self.prior.distribution is not None:
            log_priors = self.prior.log_density(signs * mode.theta).sum(axis=1)
            weights = np.exp(log_priors - log_priors[0]) if np.isfinite(log_priors[0]) else np.eye(len(signs))[0]
        return float(weights.sum() / (weights @ [tail / (2 - tail) for tail in tails]))

    def estimate(self, fits: Fits, counts: np.ndarray, logarithmic: np.ndarray) -> np.ndarray:
        identity = np.eye(fits.theta.shape[1])
        used = np.arange(len(identity)) < counts[:, None]
        regular = curvature.is_definite(fits.curvature, rounding=1e-7)
        errors = np.sqrt(np.abs(np.diagonal(curvature.covariance(fits.curvature, regular), axis1=1, axis2=2)))
        widths = WIDTH * np.where(np.isfinite(errors), np.maximum(errors, 1), 1)
        scaled, scales = curvature.correlation(fits.curvature + identity / widths[:, None] ** 2)
        volume = np.log(scales * widths).sum(axis=1) + np.where(regular, np.linalg.slogdet(scaled)[1] / 2, 0)
        if self.prior.distribution is None:
            return volume + (used / widths**2).sum(axis=1) / 2
        # Some spelling may hold the negative or the reciprocal of each parameter, or one an error away.
        with np.errstate(all="ignore"):
            size = magnitude(fits.theta)
            densities = [
                self.prior.log_density(sign * size**power * shift) + power * np.log(size)
                for sign, power in product((1, -1), repeat=2)
                for shift in (1, 1 / (1 + errors))
            ]
        return volume - np.where(used, np.max(densities, axis=0) + np.log(widths) + _HALF_LOG_2PI, 0).sum(axis=1)
