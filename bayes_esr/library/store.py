"""Libraries on demand: counted before they are built, and cached on disk afterwards."""

import hashlib
import zipfile
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

import jax
import numpy as np

from bayes_esr.cache import cache_folder, replacing, source_digest
from bayes_esr.expressions import OPERATORS, Alphabet, Domain, Operator
from bayes_esr.library.enumeration import enumerate_levels
from bayes_esr.library.library import Library

_ARRAYS = ("forms", "keys", "outcomes")
_SAMPLED_FORMS = 3000  # a library this large takes a moment, and shows its rate of growth


def count_trees(operators: tuple[Operator, ...], variables: int, max_complexity: int) -> int:
    """The exact number of trees, before any are merged."""
    unary, binary = (sum(op.arity == arity for op in operators) for arity in (1, 2))
    counts = [0, variables + 1]
    for size in range(2, max_complexity + 1):
        pairs = sum(counts[left] * counts[size - 1 - left] for left in range(1, size - 1))
        counts.append(unary * counts[-1] + binary * pairs)
    return sum(counts)


@lru_cache(maxsize=16)
def count_classes(operators: tuple[Operator, ...], domain: Domain, max_complexity: int) -> float:
    """Exact for a small library, and otherwise extrapolated from its first levels."""
    counts = []
    for library in islice(enumerate_levels(operators, domain), max_complexity):
        counts.append(len(library.classes()))
        remaining = max_complexity - len(counts)
        # Odd and even complexities grow differently, so the step is two levels.
        if len(library.forms) > _SAMPLED_FORMS and len(counts) >= 3:
            growth = counts[-1] / counts[-3]
            return counts[-1 - remaining % 2] * growth ** ((remaining + 1) // 2)
    return counts[-1]


def load_library(operators: tuple[Operator, ...], max_complexity: int, domain: Domain) -> Library:
    """From the cache if it holds a sound copy; otherwise built, and cached if the folder can be written."""
    path = _path(operators, max_complexity, domain)
    with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), path.open("rb") as file:
        saved = np.load(file)
        return Library(Alphabet(domain.names, operators), domain, max_complexity, *(saved[n] for n in _ARRAYS))
    library = next(islice(enumerate_levels(operators, domain), max_complexity - 1, None))
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            np.savez(draft, forms=library.forms, keys=library.keys, outcomes=library.outcomes)
    return library


def describe_operator(op: Operator) -> str:
    """Text that changes whenever the operator's definition does."""
    if OPERATORS.get(op.name) is op:
        return op.name
    with jax.enable_x64(True):
        traced = jax.make_jaxpr(lambda *args: op.apply(*args))(*[np.ones(3)] * op.arity)
    return f"{op.name} {op.commutative} {traced} {[np.asarray(c).tobytes() for c in traced.consts]}"


def _path(operators: tuple[Operator, ...], max_complexity: int, domain: Domain) -> Path:
    signs = [(name in domain.signed, name in domain.with_zero) for name in domain.names]
    recipe = (source_digest("expressions", "library"), [describe_operator(op) for op in operators], signs)
    return cache_folder("libraries") / f"{hashlib.sha256(repr(recipe).encode()).hexdigest()[:20]}-{max_complexity}.npz"
