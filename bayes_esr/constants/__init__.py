"""Closed forms for numbers."""

from bayes_esr.constants.inverse import identify

__all__ = ["identify"]
