"""Genetic search beyond the exhaustive limit."""
