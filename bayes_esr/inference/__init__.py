"""Posteriors, evidences and answers over all functions. NumPyro, BlackJAX and ArviZ load only when called for."""

from bayes_esr.inference.averaging import Prediction, derived, predict
from bayes_esr.inference.density import numpyro_model
from bayes_esr.inference.evidences import Evidence, Sampling, evidence, verify
from bayes_esr.inference.nuts import posterior

__all__ = [
    "Evidence",
    "Prediction",
    "Sampling",
    "derived",
    "evidence",
    "numpyro_model",
    "posterior",
    "predict",
    "verify",
]
