"""Nested sampling on large data: explore a cheap likelihood S, and correct its evidence on the real one, L.

Z = Z_S E[L / S], where the mean is over the posterior under S. That takes hundreds of values of L, not a million.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_esr.expressions.elementary import magnitude
from bayes_esr.inference import nested
from bayes_esr.inference.density import Density, Member, defined_log_prob

_LEAST_SAVING = 4  # times, in the work of one evaluation
_LEAST_EFFECTIVE = 0.85  # share of the draws; the rest could be a mode of L that S has put in the wrong place


class Surrogate(Density):
    """The same functions and priors under the surrogate, made to resemble L near the best fit of one of them.

    The parameters are scaled so that both peak at one place, and a nuisance that the surrogate lacks has a Gaussian.
    """

    def __init__(self, exact: Density, index: int) -> None:
        vars(self).update(vars(exact))
        fitter, best = self.analysis.fitter, exact.optima[index]
        self.exact, self.surrogate = exact, fitter.surrogate.objective.likelihood
        round_ = fitter.round(length=3)._replace(is_local=True)
        own = fitter.surrogate.multistart(fitter.source([best.tree]), round_, best.theta[None]).theta[0, : best.count]
        factors = self.batch.padded(np.abs(own) / magnitude(best.theta))
        gaussians = np.array([best.fit.position, np.abs(best.fit.hessian.diagonal())])[:, best.count :].T
        self.members = [member._replace(corrections=(factors, gaussians)) for member in exact.members]

    def log_likelihood_at(self, member: Member, values: Array) -> Array:
        factors, gaussians = member.corrections
        f, nuisance = self.arguments(member, values.at[: self.slots].multiply(factors))
        total = defined_log_prob(self.surrogate, f, {name: nuisance[name] for name in self.surrogate.nuisance})
        for (name, spec), (centre, precision) in zip(self.nuisance.items(), gaussians):
            if name not in self.surrogate.nuisance:
                coordinate = jnp.log(nuisance[name]) if spec.logarithmic else nuisance[name]
                total -= precision * (coordinate - centre) ** 2 / 2
        return total

    def peak(self, index: int) -> float:
        return float(self.run(Surrogate.log_likelihood_at, (), self.members[index], self.mode_values(index)))


def run(density: Density, index: int, live_points: int, steps: int | None, seed: tuple[int, ...]) -> nested.Run:
    """Run nested sampling on the surrogate, or on the likelihood itself if that saves little or misleads."""
    fitter = density.analysis.fitter
    is_usable = density.modes[index].is_defined and set(fitter.surrogate.likelihood.nuisance) <= set(density.nuisance)
    if is_usable and fitter.full.work > _LEAST_SAVING * fitter.surrogate.work:
        surrogate = Surrogate(density, index)
        explored = nested.run(surrogate, index, live_points, steps, seed)
        if explored.draws is not None:
            exact, approximate = surrogate.run(_both, (), surrogate.members[index], explored.draws)
            if density.is_near_peak(index, exact.max()):
                gaps = exact - approximate
                ratios = np.exp(gaps - gaps.max())
                spread = ratios.var() / ratios.mean() ** 2
                if 1 / (1 + spread) > _LEAST_EFFECTIVE:
                    log_z = explored.log_z + gaps.max() + math.log(ratios.mean())
                    return nested.Run(log_z, math.sqrt(explored.error**2 + spread / len(ratios)), exact.max())
    return nested.run(density, index, live_points, steps, seed)


def _both(surrogate: Surrogate, member: Member, positions: Array) -> tuple[Array, ...]:
    """Return log L and log S at one position after another, since large data would not fit in memory at once."""
    return lax.map(lambda u: tuple(each.log_likelihood(member, u) for each in (surrogate.exact, surrogate)), positions)
