"""Equation corpora for the Katz function prior."""
