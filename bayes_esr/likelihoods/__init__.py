"""What the data say: the likelihood protocol and the built-in likelihoods."""

from bayes_esr.cache import cache_folder
from bayes_esr.expressions.elementary import log_abs
from bayes_esr.likelihoods.arrays import as_errors, as_floats, as_vector, check_aligned
from bayes_esr.likelihoods.covariance import plain_measurements
from bayes_esr.likelihoods.custom import Custom
from bayes_esr.likelihoods.function import Function
from bayes_esr.likelihoods.gaussian import Gaussian
from bayes_esr.likelihoods.nuisance import Nuisance
from bayes_esr.likelihoods.poisson import Poisson
from bayes_esr.likelihoods.protocol import Joint, Likelihood, Panel, Residuals
from bayes_esr.likelihoods.structure import Structure
from bayes_esr.likelihoods.surrogates import reduce_system
from bayes_esr.likelihoods.units import given_unit, standard_unit

__all__ = [
    "Custom",
    "Function",
    "Gaussian",
    "Joint",
    "Likelihood",
    "Nuisance",
    "Panel",
    "Poisson",
    "Residuals",
    "Structure",
    "as_errors",
    "as_floats",
    "as_vector",
    "cache_folder",
    "check_aligned",
    "given_unit",
    "log_abs",
    "plain_measurements",
    "reduce_system",
    "standard_unit",
]
