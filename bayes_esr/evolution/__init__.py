"""Genetic search beyond the exhaustive limit."""

from bayes_esr.evolution.evolving import evolve

__all__ = ["evolve"]
