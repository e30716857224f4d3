"""Rules by which parameters absorb one another. Each keeps the curve, by changing the values that they carry.

Crossover makes many trees such as a*(b*x + c), whose spare parameter would cost nats and hide that the function
has been seen. SymPy is a thousand times too slow to remove them from every child.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import product

from bayes_esr.expressions.editing import Path, grafted, join, parameter, paths, subtree, value_of
from bayes_esr.expressions.operators import (
    ABS,
    ADD,
    DIVIDE,
    EXP,
    INTEGER_POWER,
    INVERSE,
    LOG,
    MULTIPLY,
    POWER,
    SUBTRACT,
    Operator,
)
from bayes_esr.expressions.rewriting.arithmetic import PRODUCTS, SUMS, Group, group_of, reciprocal
from bayes_esr.expressions.rewriting.engine import rewrite
from bayes_esr.expressions.tree import Call, Parameter, Tree

_LARGEST_LOG = 300


def scaled(tree: Tree, k: float, force: bool = False) -> Tree | None:
    """Return k times the tree with no new node, if its parameters can take up the factor.

    With `force`, a term that cannot gets a factor of its own, and a factor that comes to 1 goes.
    """
    if type(tree) is Parameter:
        return parameter(value_of(tree) * k)
    found = _scaled_call(tree, k, force) if type(tree) is Call and tree.parameters and 0 < abs(k) < 1e150 else None
    return found or (join(MULTIPLY, parameter(k), tree) if force else None)


def _scaled_call(call: Call, k: float, force: bool) -> Tree | None:
    op, args, u, v = call.operator, call.args, call.args[0], call.args[-1]
    if op is ADD or op is SUBTRACT:
        left = scaled(u, k, force)
        right = left and scaled(v, k, force)
        return left and right and join(op, left, right)
    if op is MULTIPLY or op is DIVIDE:
        if left := scaled(u, k):
            return v if force and op is MULTIPLY and _is_one(left) else join(op, left, v)
        right = scaled(v, k if op is MULTIPLY else 1 / k)
        return right and (u if force and _is_one(right) else join(op, u, right))
    # For k > 0, op(k*u) = k**degree * op(u).
    degree = value_of(v) if op.is_power and not v.varies else 1 if op is ABS else op.degree
    if degree:
        is_odd = op.parity == "odd" or (op is INTEGER_POWER and degree % 2 == 1)
        if (k > 0 or is_odd) and abs(exponent := math.log(abs(k)) / degree) < _LARGEST_LOG:
            inner = scaled(u, math.copysign(math.exp(exponent), k), force)
            return inner and join(op, inner, *args[1:])
    elif k > 0 and (op is EXP or (op is POWER and not u.varies and abs(value_of(u)) not in (0, 1))):
        inner = shifted(v, math.log(k) / (math.log(abs(value_of(u))) if op is POWER else 1))
        return inner and join(op, *args[:-1], inner)
    elif op is LOG and u.operator is POWER and (inner := scaled(u.args[1], k)):
        return join(op, join(POWER, u.args[0], inner))
    return None


def _is_one(tree: Tree) -> bool:
    return type(tree) is Parameter and abs(value_of(tree) - 1) < 1e-12


def shifted(tree: Tree, k: float) -> Tree | None:
    """Return the tree plus k with no new node, if its parameters can take up the term."""
    op = tree.operator
    if op is None or not tree.parameters:
        return parameter(value_of(tree) + k) if tree.parameters else None
    u, v = tree.args[0], tree.args[-1]
    if op is ADD or op is SUBTRACT:
        if left := shifted(u, k):
            return join(op, left, v)
        right = shifted(v, k if op is ADD else -k)
        return right and join(op, u, right)
    if (op is MULTIPLY or op is DIVIDE) and not v.varies and (factor := value_of(v)):
        left = shifted(u, k / factor if op is MULTIPLY else k * factor)
        return left and join(op, left, v)
    if op is MULTIPLY and not u.varies and (factor := value_of(u)):
        right = shifted(v, k / factor)
        return right and join(op, u, right)
    if op is LOG and abs(k) < _LARGEST_LOG and (inner := scaled(u, math.exp(k))):
        return join(op, inner)
    return None


def raised(tree: Tree, k: float) -> Tree | None:
    """Return |tree|**k with no new node, if it is a power or an exponential whose parameters can take up k."""
    op = tree.operator
    if op is None or not (op is POWER or op is EXP):
        return None
    if exponent := scaled(tree.args[-1], k):
        return join(op, *tree.args[:-1], exponent)
    base = abs(value_of(tree.args[0])) if op is POWER and type(tree.args[0]) is Parameter else 0
    if base and abs(k * math.log(base)) < _LARGEST_LOG:
        return join(POWER, parameter(base**k), tree.args[1])
    return None


def _inverted(tree: Tree, group: Group) -> Tree | None:
    """Return -tree for sums, or 1/tree for products, if that needs no new node."""
    if group is SUMS:
        return scaled(tree, -1)
    if tree.operator is INVERSE or tree.operator is DIVIDE:
        return reciprocal(tree)
    return parameter(1 / value_of(tree)) if type(tree) is Parameter and value_of(tree) else raised(tree, -1)


def _as_direct(k: float, op: Operator) -> float:
    """Return the term or factor that has the effect of `op` with the right argument k."""
    return -k if op is SUBTRACT else (1 / k if k else math.inf) if op is DIVIDE else k


def _split(tree: Tree, group: Group) -> tuple[float, Tree] | None:
    """Return the value of a parameter that is a term of this sum, or a factor of this product, and what remains."""
    op = tree.operator
    if op is None or (op is not group.direct and op is not group.inverse) or not tree.parameters:
        return None
    u, v = tree.args
    if type(v) is Parameter:
        return _as_direct(value_of(v), op), u
    if type(u) is Parameter and op is group.direct:
        return value_of(u), v
    if found := _split(u, group):
        return found[0], join(op, found[1], v)
    if found := _split(v, group):
        return _as_direct(found[0], op), join(op, u, found[1])
    return None


def _merged(op: Operator, u: Tree, v: Tree, group: Group) -> Tree | None:
    """Return `u op v` with one parameter fewer."""
    absorb = shifted if group is SUMS else scaled
    if type(v) is Parameter:
        return absorb(u, _as_direct(value_of(v), op))
    other = (v if op is group.direct else _inverted(v, group)) if type(u) is Parameter else None
    if other and (whole := absorb(other, value_of(u))):
        return whole
    if (found := _split(v, group)) and (left := absorb(u, _as_direct(found[0], op))):
        return join(op, left, found[1])
    if (found := _split(u, group)) and (right := absorb(v, _as_direct(found[0], op))):
        return join(op, found[1], right)
    return None


def _without_factor(tree: Tree, doubled: Tree, path: Path) -> tuple[float, Tree] | None:
    """Return the k for which k times the tree has the factor 1 at `path`, and that multiple without the factor."""
    before, after = (abs(value_of(subtree(each, path))) for each in (tree, doubled))
    if not 1e-100 < before < 1e100 or not 0.1 < abs(degree := math.log2(after / before or 1)) < 10:
        return None
    for sign in (1, -1):
        k = sign * 2 ** max(-_LARGEST_LOG, min(_LARGEST_LOG, -math.log2(before) / degree))
        if (new := scaled(tree, k)) and abs(value_of(subtree(new, path)) - 1) < 1e-10:
            return k, grafted(new, path[:-1], subtree(new, (*path[:-1], 1 - path[-1])))
    return None


def _normalised(op: Operator, u: Tree, v: Tree) -> Tree | None:
    """Drop a factor if both sides of a product or quotient can take one up, as c can go from (a*x + b)/(c*x + d)."""
    if not (u.parameters and (doubled_v := scaled(v, 2)) and (doubled_u := scaled(u, 2))):
        return None
    for own, doubled, other in ((v, doubled_v, u), (u, doubled_u, v)):
        for path, node in paths(own):
            is_factor = type(node) is Parameter and path and subtree(own, path[:-1]).operator is MULTIPLY
            if is_factor and (found := _without_factor(own, doubled, path)):
                k, new = found
                if partner := scaled(other, 1 / k if op is MULTIPLY else k):
                    return join(op, partner, new) if own is v else join(op, new, partner)
    return None


def _one_parameter(call: Call) -> Tree | None:
    """Replace a subtree that has parameters and no variable by one parameter."""
    return parameter(value_of(call)) if not call.varies and call.parameters else None


def _sum_or_product(call: Call) -> Tree | None:
    """Merge the parameters of a sum or a product, and prefer + and * to - and /."""
    op, group = call.operator, group_of(call.operator)
    if group is None or not call.varies:
        return None
    u, v = call.args
    if op is group.inverse and not u.parameters and u.key == v.key:
        return parameter(value_of(group.identity))
    if merged := _merged(op, u, v, group):
        return merged
    if op is group.inverse and (inverted := _inverted(v, group)):
        return join(group.direct, u, inverted)
    if op is MULTIPLY and (u.operator is INVERSE or v.operator is INVERSE):
        return join(DIVIDE, u, v.args[0]) if v.operator is INVERSE else join(DIVIDE, v, u.args[0])
    return _normalised(op, u, v) if group is PRODUCTS else None


def _power(call: Call) -> Tree | None:
    """Merge a reciprocal or a fitted exponent into what it acts on, and a factor of an exponent into a fitted base."""
    op, u, v = call.operator, call.args[0], call.args[-1]
    if op is INVERSE and call.varies:
        return _inverted(u, PRODUCTS)
    if op is POWER and type(v) is Parameter:
        return join(POWER, u.args[0], parameter(-value_of(v))) if u.operator is INVERSE else raised(u, value_of(v))
    if op is POWER and type(u) is Parameter and value_of(u) and (found := _split(v, PRODUCTS)):
        # a**(b*w) needs no b, unless a would then be too near 1, or too far from it, for floating point.
        rate = found[0] * math.log(abs(value_of(u)))
        return join(POWER, parameter(math.exp(rate)), found[1]) if 1e-6 < abs(rate) < _LARGEST_LOG else None
    return None


_RULES = (_one_parameter, _sum_or_product, _power)


def simplify(tree: Tree) -> Tree:
    """Return the same curve without redundant parameters. Those of `tree` must carry values."""
    return rewrite(tree, _RULES, repeat=True)


def _by_inverse(group: Group, call: Call) -> Tree | None:
    if call.operator is group.direct and (call.varies or call.parameters):
        for u, v in (call.args, call.args[::-1]):
            if inverted := _inverted(v, group):
                return join(group.inverse, u, inverted)
    return None


def respellings(tree: Tree) -> Iterator[Tree]:
    """Yield the tree with - for +, / for *, both or neither, wherever parameters allow. That may save a symbol."""
    for groups in product((None, SUMS), (None, PRODUCTS)):
        yield rewrite(tree, [partial(_by_inverse, group) for group in groups if group])
