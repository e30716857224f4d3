"""Saved results, and users' tables."""
