"""Posteriors, evidences and answers over all functions. NumPyro, BlackJAX and ArviZ load only when called for."""

from bayes_esr.inference.averaging import Prediction, derived, predict

__all__ = ["Prediction", "derived", "predict"]
