"""Which formula do my data support? Exhaustive symbolic regression with Bayesian model selection."""

import importlib
from typing import Any

__version__ = "0.2.0"

# Each name is imported when first used, so that the command line's help need not wait for JAX.
_HOMES = {
    "verbs": ("search", "fit", "estimate", "evolve", "load"),
    "expressions": ("Operator",),
    "likelihoods": ("Gaussian", "Poisson", "Custom", "Likelihood", "Residuals", "Function", "Panel", "Nuisance"),
    "likelihoods.structure": ("Structure",),
    "scoring.katz": ("Katz",),
    "constants": ("identify",),
    "interface": ("Model", "Results"),
    "io.tables": ("read_table", "read_covariance"),
    "estimator": ("SymbolicRegressor",),
}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names}
__all__ = ["astro", *(name for name in _HOME_OF if name != "SymbolicRegressor")]  # which needs an extra


def __getattr__(name: str) -> Any:
    if name not in (*_HOME_OF, "astro"):
        raise AttributeError(f"module 'bayes_esr' has no attribute {name!r}")
    # From deep in a chain of imports JAX can take twice as long: CPython then maps and unmaps a block of its stack
    # for every call in one of JAX's loops.
    importlib.import_module("jax")
    if name == "astro":
        return importlib.import_module("bayes_esr.astro")
    return getattr(importlib.import_module(f"bayes_esr.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
