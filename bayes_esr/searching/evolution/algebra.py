"""Rewrites of a gene that keep its curve: fewer parameters, fewer nodes, or fewer kinds of symbol.

Crossover makes many trees such as a*(b*x + c), whose spare parameter would cost nats and hide that the function
has been seen. SymPy is a thousand times too slow to remove them from every child.
"""

import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from bayes_esr.expressions import Operator
from bayes_esr.expressions.operators import ADD, DIVIDE, INTEGER_POWER, INVERSE, MULTIPLY, POWER, SUBTRACT
from bayes_esr.searching.evolution.genes import Gene, Path, grafted, join, parameter, sites, subtree

_DEGREES = {"inv": -1, "sqrt": 0.5, "square": 2, "cube": 3, "abs": 1}  # op(k*u) = k**degree * op(u) for k > 0
_LARGEST_LOG = 300


def scaled(gene: Gene, k: float, force: bool = False) -> Gene | None:
    """k times the gene with no new node, if its parameters can take up the factor.

    With `force`, a term that cannot gets a factor of its own, and a factor that comes to 1 goes.
    """
    if gene.is_parameter:
        return parameter(gene.value * k)
    found = _scaled_call(gene.op, gene.args, k, force) if gene.op and gene.parameters and 0 < abs(k) < 1e150 else None
    return found or (join(MULTIPLY, parameter(k), gene) if force else None)


def _scaled_call(op: Operator, args: tuple[Gene, ...], k: float, force: bool) -> Gene | None:
    u, v = args[0], args[-1]
    if op is ADD or op is SUBTRACT:
        left = scaled(u, k, force)
        right = left and scaled(v, k, force)
        return left and right and join(op, left, right)
    if op is MULTIPLY or op is DIVIDE:
        if left := scaled(u, k):
            is_one = force and op is MULTIPLY and left.is_parameter and abs(left.value - 1) < 1e-12
            return v if is_one else join(op, left, v)
        right = scaled(v, k if op is MULTIPLY else 1 / k)
        if force and right and right.is_parameter and abs(right.value - 1) < 1e-12:
            return u
        return right and join(op, u, right)
    degree = v.value if op.symbol == "pow" and v.op is None and not v.varies else _DEGREES.get(op.name)
    if degree:
        is_odd = op.name in ("inv", "cube") or (op is INTEGER_POWER and degree % 2 == 1)
        if (k > 0 or is_odd) and abs(exponent := math.log(abs(k)) / degree) < _LARGEST_LOG:
            inner = scaled(u, math.copysign(math.exp(exponent), k), force)
            return inner and join(op, inner, *args[1:])
    elif k > 0 and (op.name == "exp" or (op is POWER and not u.varies and abs(u.value) not in (0, 1))):
        inner = shifted(v, math.log(k) / (math.log(abs(u.value)) if op is POWER else 1))
        return inner and join(op, *args[:-1], inner)
    elif op.name == "log" and u.op is POWER and (inner := scaled(u.args[1], k)):
        return join(op, join(POWER, u.args[0], inner))
    return None


def shifted(gene: Gene, k: float) -> Gene | None:
    """The gene plus k with no new node, if its parameters can take up the term."""
    op = gene.op
    if op is None or not gene.parameters:
        return parameter(gene.value + k) if gene.is_parameter else None
    u, v = gene.args[0], gene.args[-1]
    if op is ADD or op is SUBTRACT:
        if left := shifted(u, k):
            return join(op, left, v)
        right = shifted(v, k if op is ADD else -k)
        return right and join(op, u, right)
    if (op is MULTIPLY or op is DIVIDE) and not v.varies and v.value:
        left = shifted(u, k / v.value if op is MULTIPLY else k * v.value)
        return left and join(op, left, v)
    if op is MULTIPLY and not u.varies and u.value:
        right = shifted(v, k / u.value)
        return right and join(op, u, right)
    if op.name == "log" and abs(k) < _LARGEST_LOG and (inner := scaled(u, math.exp(k))):
        return join(op, inner)
    return None


def raised(gene: Gene, k: float) -> Gene | None:
    """|gene|**k with no new node, if it is a power or an exponential whose parameters can take up k."""
    if gene.op is None or not (gene.op is POWER or gene.op.name == "exp"):
        return None
    if exponent := scaled(gene.args[-1], k):
        return join(gene.op, *gene.args[:-1], exponent)
    base = gene.args[0]
    if gene.op is POWER and base.is_parameter and base.value and abs(k * math.log(abs(base.value))) < _LARGEST_LOG:
        return join(POWER, parameter(abs(base.value) ** k), gene.args[1])
    return None


def _reciprocal(gene: Gene) -> Gene | None:
    if gene.op is INVERSE:
        return gene.args[0]
    if gene.op is DIVIDE:
        return join(DIVIDE, *gene.args[::-1])
    return parameter(1 / gene.value) if gene.is_parameter and gene.value else raised(gene, -1)


class _Group(NamedTuple):
    """Sums or products, which obey the same rules."""

    direct: Operator
    inverse: Operator
    undo: Callable[[float], float]
    absorb: Callable[[Gene, float], Gene | None]
    invert: Callable[[Gene], Gene | None]


_SUMS = _Group(ADD, SUBTRACT, lambda k: -k, shifted, lambda gene: scaled(gene, -1))
_PRODUCTS = _Group(MULTIPLY, DIVIDE, lambda k: 1 / k if k else math.inf, scaled, _reciprocal)
_GROUPS = {op.name: group for group in (_SUMS, _PRODUCTS) for op in group[:2]}  # type: ignore[union-attr]


def _split(gene: Gene, group: _Group) -> tuple[float, Gene] | None:
    """A parameter that is a term of this sum, or a factor of this product, and what remains."""
    op = gene.op
    if op is None or not gene.parameters or (op is not group.direct and op is not group.inverse):
        return None
    (u, v), is_direct = gene.args, op is group.direct
    if v.is_parameter:
        return v.value if is_direct else group.undo(v.value), u
    if u.is_parameter and is_direct:
        return u.value, v
    if found := _split(u, group):
        return found[0], join(op, found[1], v)
    if found := _split(v, group):
        return found[0] if is_direct else group.undo(found[0]), join(op, u, found[1])
    return None


def _merged(op: Operator, u: Gene, v: Gene, group: _Group) -> Gene | None:
    """u op v with one parameter fewer."""
    is_direct = op is group.direct
    if v.is_parameter:
        return group.absorb(u, v.value if is_direct else group.undo(v.value))
    if u.is_parameter and (other := v if is_direct else group.invert(v)) and (whole := group.absorb(other, u.value)):
        return whole
    if (found := _split(v, group)) and (left := group.absorb(u, found[0] if is_direct else group.undo(found[0]))):
        return join(op, left, found[1])
    if (found := _split(u, group)) and (right := group.absorb(v, found[0] if is_direct else group.undo(found[0]))):
        return join(op, found[1], right)
    return None


def _without_factor(gene: Gene, doubled: Gene, path: Path) -> tuple[float, Gene] | None:
    """The k for which k times the gene has the factor 1 at `path`, and that multiple with the factor left out."""
    before, after = (abs(subtree(each, path).value) for each in (gene, doubled))
    if not 1e-100 < before < 1e100 or not 0.1 < abs(degree := math.log2(after / before or 1)) < 10:
        return None
    for sign in (1, -1):
        k = sign * 2 ** max(-_LARGEST_LOG, min(_LARGEST_LOG, -math.log2(before) / degree))
        if (new := scaled(gene, k)) and abs(subtree(new, path).value - 1) < 1e-10:
            return k, grafted(new, path[:-1], subtree(new, (*path[:-1], 1 - path[-1])))
    return None


def _normalised(op: Operator, u: Gene, v: Gene) -> Gene | None:
    """Both sides of (a*x + b)/(c*x + d) can take up a factor, so c can go."""
    if not (u.parameters and (doubled_v := scaled(v, 2)) and (doubled_u := scaled(u, 2))):
        return None
    for own, doubled, other in ((v, doubled_v, u), (u, doubled_u, v)):
        for path, node in sites(own):
            is_factor = node.is_parameter and path and subtree(own, path[:-1]).op is MULTIPLY
            if is_factor and (found := _without_factor(own, doubled, path)):
                k, new = found
                if partner := scaled(other, 1 / k if op is MULTIPLY else k):
                    return join(op, partner, new) if own is v else join(op, new, partner)
    return None


def _rewritten(op: Operator, args: tuple[Gene, ...]) -> Gene | None:
    """One step towards the plainest form, in which + and * are preferred to - and /."""
    u, v = args[0], args[-1]
    if not u.varies and not v.varies:
        return parameter(float(op.apply(*(np.float64(arg.value) for arg in args))))
    if group := _GROUPS.get(op.name):
        if u.key == v.key and not u.parameters and op is group.inverse:
            return parameter(float(group is _PRODUCTS))
        if merged := _merged(op, u, v, group):
            return merged
        if op is group.inverse and (inverted := group.invert(v)):
            return join(group.direct, u, inverted)
        if op is MULTIPLY and INVERSE in (u.op, v.op):
            return join(DIVIDE, u, v.args[0]) if v.op is INVERSE else join(DIVIDE, v, u.args[0])
        if group is _PRODUCTS:
            return _normalised(op, u, v)
    elif op is INVERSE:
        return _reciprocal(u)
    elif op is POWER and v.is_parameter:
        return join(POWER, u.args[0], parameter(-v.value)) if u.op is INVERSE else raised(u, v.value)
    elif op is POWER and u.is_parameter and u.value and (found := _split(v, _PRODUCTS)):
        # a**(b*w) needs no b, unless a would then be too near 1, or too far from it, for floating point.
        rate = found[0] * math.log(abs(u.value))
        return join(POWER, parameter(math.exp(rate)), found[1]) if 1e-6 < abs(rate) < _LARGEST_LOG else None
    return None


def simplify(gene: Gene) -> Gene:
    """The same curve without redundant parameters. A subtree with no variable becomes one parameter."""
    if gene.is_simple or gene.op is None:
        return gene
    args = tuple([simplify(arg) for arg in gene.args])
    if rewritten := _rewritten(gene.op, args):
        return simplify(rewritten)
    plain = join(gene.op, *args)
    plain.is_simple = True
    return plain


def respellings(gene: Gene) -> Iterator[Gene]:
    """With - in place of + and / in place of * wherever parameters allow, which may save a kind of symbol."""

    def swap(node: Gene, groups: tuple[Operator | None, ...]) -> Gene:
        if node.op is None:
            return node
        args = [swap(arg, groups) for arg in node.args]
        if node.op in groups:
            group = _GROUPS[node.op.name]
            for u, v in (args, args[::-1]):
                if inverted := group.invert(v):
                    return join(group.inverse, u, inverted)
        return join(node.op, *args)

    return (swap(gene, groups) for groups in product((None, ADD), (None, MULTIPLY)))
