"""Decides the e-graph's coarser equivalence: it joins forms into classes.

Each identity, in which parameters absorb one another, is matched against all the forms. Congruence closure then
spreads the merges: if u and v are in one class, so are f(u) and f(v).
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from bayes_esr.expressions import Tree, Variable, complexity, nodes, parse
from bayes_esr.library.library import ABSENT, LONE_PARAMETER, Library

# Both sides describe the same family of curves. Each `a` is a parameter of its own; F and G are any forms,
# U is a form without parameters, and P is one that is also positive.
#
# pow(a, a*F) = pow(a, F) is true and is left out: where x is near 1e20, only the longer side can be held in
# floating point. So is log(a*F) = a + log(F), from which pow(a, F) = exp(a*F) would follow.
IDENTITIES = """
    a*(a*F) = a*F
    a*(a/F) = a/F
    a + (a + F) = a + F
    a + (a - F) = a - F
    a*(F + a) = a*F + a
    a*(F + a*G) = a*F + a*G
    a*(U + U) = a*U
    a*(U + U + U) = a*U
    a/(U + U) = a/U
    a*U + U = a*U
    a*U - U = a*U
    a/U + a/U = a/U
    a*(F + a/G) = a*F + a/G
    a/(a*F + a) = a/(F + a)
    a*U + a*U = a*U
    a*U/(U + a) = a/(a + inv(U))
    pow(pow(F, a), a) = pow(F, a)
    pow(U*U, a) = pow(U, a)
    pow(U*U*U, a) = pow(U, a)
    pow(P, a)*P = pow(P, a)
    pow(P, a)/P = pow(P, a)
    pow(U, a)*pow(U, a) = pow(U, a)
    pow(a, U + U) = pow(a, U)
    pow(a, U)*pow(a, U) = pow(a, U)
    pow(a*pow(F, a), a) = pow(a*F, a)
    a*pow(a*F, a) = a*pow(F, a)
    a*pow(U + U, a) = a*pow(U, a)
    a*pow(a/F, a) = a*pow(F, a)
    a*pow(a, F + a) = a*pow(a, F)
    a*exp(F + a) = a*exp(F)
    a*sqrt(a*F) = a*sqrt(F)
    a*square(a*F) = a*square(F)
    cube(a*F) = a*cube(F)
    pow(sqrt(F), a) = pow(F, a)
    pow(square(F), a) = pow(F, a)
    pow(exp(F), a) = exp(a*F)
    a*log(sqrt(F)) = a*log(F)
    a*log(square(F)) = a*log(F)
"""


@cache
def _identities() -> list[tuple[Tree, Tree]]:
    sides = [line.split("=") for line in IDENTITIES.strip().splitlines()]
    return [(parse(left, "FGUP"), parse(right, "FGUP")) for left, right in sides]


def join_classes(library: Library) -> None:
    """Merge classes and choose their representatives, once the forms of the highest complexity have been added."""
    forms = library.forms
    # A parameter can stand for any constant, so exp(a) or a*a adds nothing to it.
    constants = np.flatnonzero(forms["constant"] & (forms["parameters"] > 0))
    _join(forms, constants, np.full_like(constants, LONE_PARAMETER))
    _equate(forms, *(np.concatenate(side) for side in zip(*_instances(library))))
    while _equate(forms, *_congruent(library)):
        pass


def _equate(forms: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Merge the classes of equal forms where that is safe, and say whether any were apart.

    A wrong merge spreads to all that is built on it, so two kinds of form are never a bridge between classes.
    A constant such as a*0 is only a part of the lone parameter's family. And log(a**x) is a*x only where a**x does
    not overflow.
    """
    is_apart = forms["has_log_parameter"] | forms["constant"] & (forms["parameters"] > 0)
    is_apart[LONE_PARAMETER] = False
    kept = ~is_apart[ours] & ~is_apart[theirs]
    return _join(forms, ours[kept], theirs[kept])


def _instances(library: Library) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield pairs of arrays of the forms that an identity equates."""
    forms = library.forms
    general = forms["irredundant"] & ~forms["constant"]
    plain = general & (forms["parameters"] == 0)
    allowed = {"F": general, "G": general, "U": plain, "P": plain & forms["positive"]}
    for left, right in _identities():
        leaves = [node.name for node in nodes(left) if isinstance(node, Variable)]
        # The longer side may be beyond the limit as written and yet exist under a shorter spelling.
        max_size = library.max_complexity - complexity(left) + len(leaves) + 2 * (len(leaves) - len(set(leaves)))
        for bindings in _bindings(forms["size"], {name: allowed[name] for name in leaves}, max_size):
            ours, theirs = np.broadcast_arrays(library.derive(left, bindings), library.derive(right, bindings))
            both = (ours != ABSENT) & (theirs != ABSENT)
            yield ours[both], theirs[both]


def _bindings(size: np.ndarray, allowed: dict[str, np.ndarray], max_size: int) -> Iterator[dict[str, np.ndarray]]:
    """Yield every choice of a form for each of one or two names, with at most `max_size` nodes in all."""
    first, *second = allowed
    if not second:
        yield {first: np.flatnonzero(allowed[first] & (size <= max_size))}
        return
    for share in range(1, max_size):
        ours = np.flatnonzero(allowed[first] & (size == share))
        theirs = np.flatnonzero(allowed[second[0]] & (size <= max_size - share))
        yield {first: np.repeat(ours, len(theirs)), second[0]: np.tile(theirs, len(ours))}


def _congruent(library: Library) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of forms that apply one operator to arguments of the same classes."""
    head = np.ascontiguousarray(library.forms["head"])
    shared = np.bincount(head[library.forms["irredundant"]], minlength=len(head))[head] > 1
    code, left, right = library.unpack(library.keys)
    chosen = np.flatnonzero(shared[left] | shared[right])
    keys = library.key(code[chosen], head[left[chosen]], head[right[chosen]])
    order = np.argsort(keys)
    outcomes, same = library.outcomes[chosen[order]], np.diff(keys[order]) == 0
    return outcomes[:-1][same], outcomes[1:][same]


def _join(forms: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Merge the classes of each pair, and say whether any were apart."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    head = forms["head"]
    ours, theirs = head[ours], head[theirs]
    if (ours == theirs).all():
        return False
    graph = coo_array((np.ones(len(ours), bool), (ours, theirs)), shape=(len(forms),) * 2)
    group = connected_components(graph, directed=False)[1][head]
    order = np.lexsort((forms["reading_cost"], forms["parameters"], forms["size"]))[::-1]
    best = np.empty(len(forms), np.int32)
    best[group[order]] = order  # the last write wins
    forms["head"] = best[group]
    fewest = forms["parameters"][forms["head"]]
    forms["irredundant"] &= (forms["parameters"] <= fewest) & ~(
        forms["constant"] & (forms["head"] != np.arange(len(forms)))
    )
    return True
