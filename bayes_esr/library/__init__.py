"""The library of functions, which is an e-graph: its enumeration, identities, extraction and cache."""

from bayes_esr.library.library import Library
from bayes_esr.library.members import Members
from bayes_esr.library.store import count_classes, count_trees, load_library

__all__ = ["Library", "Members", "count_classes", "count_trees", "load_library"]
