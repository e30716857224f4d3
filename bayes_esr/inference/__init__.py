"""Posteriors, evidences and answers over all functions."""
