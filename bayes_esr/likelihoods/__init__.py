"""What the data say: the likelihood protocol and the built-in likelihoods."""

from bayes_esr.likelihoods.arrays import as_errors, as_floats, as_vector, check_aligned
from bayes_esr.likelihoods.covariance import plain_measurements
from bayes_esr.likelihoods.custom import Custom
from bayes_esr.likelihoods.function import Function
from bayes_esr.likelihoods.gaussian import Gaussian
from bayes_esr.likelihoods.nuisance import Nuisance
from bayes_esr.likelihoods.poisson import Poisson
from bayes_esr.likelihoods.protocol import Joint, Likelihood, Panel, Residuals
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
    "as_errors",
    "as_floats",
    "as_vector",
    "check_aligned",
    "given_unit",
    "plain_measurements",
    "standard_unit",
]
