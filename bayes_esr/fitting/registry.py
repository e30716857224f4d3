"""Keeps one fitter for each likelihood and set of operators, so that its kernels are compiled only once."""

from collections.abc import Iterable

from bayes_esr.expressions import Operator, resolve_operators
from bayes_esr.expressions.operators import INTEGER_POWER, NEGATE
from bayes_esr.fitting.checks import check_likelihood
from bayes_esr.fitting.fitter import Fitter
from bayes_esr.likelihoods import Likelihood


def fitter_for(likelihood: Likelihood, operators: Iterable[Operator] = ()) -> Fitter:
    """A fitter for `core` and these operators. It is kept on the likelihood, so that it compiles only once."""
    trial = check_likelihood(likelihood)
    wanted = resolve_operators(["core", *(op for op in operators if op not in (NEGATE, INTEGER_POWER))])
    fitters = vars(likelihood).setdefault("_fitters", {})
    if wanted not in fitters or fitters[wanted].signature != trial.signature:
        fitters[wanted] = Fitter(likelihood, wanted, trial)
    return fitters[wanted]
