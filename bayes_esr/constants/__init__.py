"""Closed forms: the inverse solver, and snapping fitted parameters to exact constants."""

from bayes_esr.constants.inverse import identify
from bayes_esr.constants.snapping import snap_constants

__all__ = ["identify", "snap_constants"]
