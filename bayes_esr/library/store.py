"""Libraries on demand: counted before they are built, and cached on disk afterwards."""

import zipfile
from contextlib import suppress
from dataclasses import fields
from functools import lru_cache
from itertools import islice
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import jax
import numpy as np

from bayes_esr.backend.cache_keys import cache_key, differentiated, digest
from bayes_esr.cache import cache_folder, evict, mark_used, replacing, source_digest
from bayes_esr.expressions import Alphabet, Domain, Operator
from bayes_esr.expressions.operators import BUILT_IN
from bayes_esr.library.enumeration import enumerate_levels
from bayes_esr.library.library import Library

_ARRAYS = ("forms", "keys", "outcomes")
_DISK_LIMIT = 2 * 2**30  # bytes, for all libraries together
_SAMPLED_FORMS = 3000  # a library this large takes a moment, and shows its rate of growth


def count_trees(operators: tuple[Operator, ...], variables: int, max_complexity: int) -> int:
    """Return the exact number of trees, before any are merged."""
    return sum(_trees_by_size(operators, variables, max_complexity))


def _trees_by_size(operators: tuple[Operator, ...], variables: int, max_complexity: int) -> list[int]:
    unary, binary = (sum(op.arity == arity for op in operators) for arity in (1, 2))
    counts = [0, variables + 1]
    for size in range(2, max_complexity + 1):
        pairs = sum(counts[left] * counts[size - 1 - left] for left in range(1, size - 1))
        counts.append(unary * counts[-1] + binary * pairs)
    return counts[1:]


@lru_cache(maxsize=16)
def count_classes(operators: tuple[Operator, ...], domain: Domain, max_complexity: int) -> float:
    """Return the number of classes: exact for a small library, and otherwise good to about 10%.

    The trees of each size can be counted, and the share of them that begin a new class falls geometrically with the
    size. That rate is measured on the first levels, in steps of two, since odd and even sizes differ.
    """
    counts = [0]
    for library in islice(enumerate_levels(operators, domain), max_complexity):
        counts.append(len(library.classes()))
        if len(library.forms) > _SAMPLED_FORMS and library.max_complexity >= 4:
            break
    if len(counts) > max_complexity:
        return counts[-1]
    trees = _trees_by_size(operators, len(domain.names), max_complexity)
    shares = [new / max(total, 1) for new, total in zip(np.diff(counts).tolist(), trees)]
    rate = geometric_mean([shares[i] / shares[i - 2] for i in (-1, -2) if shares[i] and shares[i - 2]] or [1])
    while len(shares) < max_complexity:
        shares.append(shares[-2] * rate)
    return sum(share * total for share, total in zip(shares, trees))


def load_library(operators: tuple[Operator, ...], max_complexity: int, domain: Domain) -> Library:
    """Read the library from the cache if that holds a sound copy. Otherwise build it, and try to cache it."""
    path = _path(operators, max_complexity, domain)
    with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), path.open("rb") as file:
        mark_used(path)
        saved = np.load(file)
        return Library(Alphabet(domain.names, operators), domain, max_complexity, *(saved[n] for n in _ARRAYS))
    library = next(islice(enumerate_levels(operators, domain), max_complexity - 1, None))
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            np.savez(draft, forms=library.forms, keys=library.keys, outcomes=library.outcomes)
    evict(("libraries",), _DISK_LIMIT)
    return library


def describe_operator(op: Operator) -> str:
    """Return text that changes whenever the operator's code, data or traits do, and is the same in any process."""
    if BUILT_IN.get(op.name) is op:
        return op.name

    def values() -> list[np.ndarray]:
        """Return its values on a dense grid of both signs, out to 1e-40 and 1e40."""
        sizes = 10 ** np.sinh(np.linspace(-4.4, 4.4, 4096))
        grid = np.r_[0, sizes, -sizes]
        return [op(*(grid, np.random.default_rng(0).permutation(grid))[: op.arity])]

    def call(*args: Any) -> Any:
        return differentiated(op.apply, 2)(*args), [inverse(*args) for inverse in op.inverses]

    key = cache_key(call, *[np.ones(3)] * op.arity)
    return f"{op.name} {key.including(operator_traits(op)).signature(values)}"


def operator_traits(op: Operator) -> list[Any]:
    """Return those of the operator's fields that are plain values, since the repr of a function holds its address."""
    values = jax.tree.leaves([getattr(op, field.name) for field in fields(op)])
    return [value for value in values if isinstance(value, str | int | float)]


def _path(operators: tuple[Operator, ...], max_complexity: int, domain: Domain) -> Path:
    signs = [(name in domain.signed, name in domain.with_zero) for name in domain.names]
    recipe = (source_digest("expressions", "library"), [describe_operator(op) for op in operators], signs)
    return cache_folder("libraries") / f"{digest(*recipe)[:20]}-{max_complexity}.npz"
