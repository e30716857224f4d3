"""Reads users' tables and covariance matrices, in the format that a file's content shows."""

from bayes_esr.io.tables.columns import FileTable
from bayes_esr.io.tables.covariance import read_covariance
from bayes_esr.io.tables.reading import open_table, read_table

__all__ = ["FileTable", "open_table", "read_covariance", "read_table"]
