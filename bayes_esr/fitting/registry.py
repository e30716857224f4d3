"""Keeps one fitter for each likelihood and set of operators, so that its kernels are compiled only once."""

import threading
import weakref
from collections.abc import Hashable, Iterable
from copy import copy
from typing import NamedTuple

from bayes_esr.expressions import Operator, resolve_operators
from bayes_esr.expressions.operators import INTEGER_POWER, NEGATE
from bayes_esr.fitting.checks import check_likelihood
from bayes_esr.fitting.fitter import Fitter
from bayes_esr.library.store import describe_operator
from bayes_esr.likelihoods import Likelihood
from bayes_esr.machine import release_free_memory

# A likelihood that holds a reference to itself, as in a bound method, is kept alive by its own fitter. So the number
# of fitters is bounded too.
_MOST_KEPT = 8


class _Entry(NamedTuple):
    owner: "weakref.ref[Likelihood]"  # its callback drops the entry when the likelihood is deleted
    signatures: tuple[str, ...]
    fitter: Fitter


_entries: dict[Hashable, _Entry] = {}  # the most recently used is last
_LOCK = threading.Lock()


def fitter_for(likelihood: Likelihood, operators: Iterable[Operator] = ()) -> Fitter:
    """Return a fitter for `core` and these operators.

    It is kept for as long as the likelihood exists, and replaced if the likelihood's or an operator's code or data
    have changed. It holds a shallow copy of the likelihood, so as not to keep the original alive.
    """
    trial = check_likelihood(likelihood)
    wanted = resolve_operators(["core", *(op for op in operators if op not in (NEGATE, INTEGER_POWER))])
    key, signatures = (id(likelihood), wanted), (trial.signature, *map(describe_operator, wanted))
    entry = _entries.get(key)
    if entry is None or entry.signatures != signatures:
        release_free_memory()
        owner = weakref.ref(likelihood, lambda _: _entries.pop(key, None))
        entry = _Entry(owner, signatures, Fitter(copy(likelihood), wanted, trial))
    with _LOCK:
        _entries.pop(key, None)
        _entries[key] = entry
        for oldest in list(_entries)[:-_MOST_KEPT]:
            _entries.pop(oldest, None)
    return entry.fitter
