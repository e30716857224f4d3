"""Trees that carry their parameters' values, so that a child starts where its parents ended."""

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from bayes_esr.expressions import Call, Number, Operator, Parameter, Tree, Variable, complexity, evaluate
from bayes_esr.expressions import parameter_names as names_of
from bayes_esr.expressions.operators import INTEGER_POWER, POWER
from bayes_esr.expressions.tree import is_constant

Path = tuple[int, ...]  # which argument to take at each level, from the root


class Gene:
    """A subtree, never changed once made. Thousands are made a second, so each knows its own totals.

    Attributes:
        op, args: of an operator.
        leaf: a variable, or a whole subtree of exact numbers. A gene with neither `op` nor `leaf` is a parameter.
        value: of a parameter or a number.
        key: equal for trees that differ only in their parameters' values, or in the order of terms and factors.
        depth: the interpreter's temporaries that it needs.
        is_simple: it has been through `simplify`.
    """

    __slots__ = ("args", "depth", "is_simple", "key", "leaf", "op", "parameters", "size", "value", "varies")

    def __init__(
        self, op: Operator | None, args: tuple["Gene", ...] = (), leaf: Tree | None = None, value: float = 0.0
    ) -> None:
        self.op, self.args, self.leaf, self.value, self.is_simple = op, args, leaf, value, op is None
        if op is None:
            self.varies, self.parameters = isinstance(leaf, Variable), int(leaf is None)
            self.size, self.key = (1, 0) if leaf is None else (complexity(leaf), hash(repr(leaf)))
            self.depth = int(leaf is not None and not self.varies)
        elif len(args) == 1:
            u = args[0]
            self.varies, self.parameters, self.size = u.varies, u.parameters, u.size + 1
            self.key, self.depth = hash((op.name, u.key)), u.depth or 1
        else:
            u, v = args
            self.varies, self.parameters = u.varies or v.varies, u.parameters + v.parameters
            self.size, self.depth = u.size + v.size + 1, max(u.depth, (u.depth > 0) + v.depth, 1)
            self.key = hash((op.name, v.key, u.key) if op.commutative and v.key < u.key else (op.name, u.key, v.key))

    @property
    def is_parameter(self) -> bool:
        return self.op is None and self.leaf is None


def parameter(value: float) -> Gene:
    return Gene(None, value=value)


def join(op: Operator, *args: Gene) -> Gene:
    """The operator on these arguments. A power keeps the sign of its base only while its exponent is whole."""
    if op is INTEGER_POWER and not (isinstance(args[1].leaf, Number) and args[1].leaf.value.denominator == 1):
        op = POWER
    return Gene(op, args)


def from_tree(tree: Tree, theta: np.ndarray) -> Gene:
    values = dict(zip(names_of(tree), theta.tolist()))

    def convert(node: Tree) -> Gene:
        if isinstance(node, Parameter):
            return parameter(values[node.name])
        if is_constant(node):
            return Gene(None, leaf=node, value=float(evaluate(node, {})))
        return Gene(node.operator, tuple(map(convert, node.args))) if isinstance(node, Call) else Gene(None, leaf=node)

    return convert(tree)


def to_tree(gene: Gene) -> Tree:
    """With parameters a0, a1, ... in the order of `values`."""
    index = count()

    def convert(node: Gene) -> Tree:
        if node.op is not None:
            return Call(node.op, tuple([convert(arg) for arg in node.args]))
        return node.leaf or Parameter(f"a{next(index)}")

    return convert(gene)


def postfix(gene: Gene, found: list[Gene] | None = None) -> list[Gene]:
    """Every subtree, each after its arguments."""
    found = [] if found is None else found
    for arg in gene.args:
        postfix(arg, found)
    found.append(gene)
    return found


def values(gene: Gene) -> list[float]:
    """Of the parameters, from left to right."""
    return [node.value for node in postfix(gene) if node.is_parameter]


def with_values(gene: Gene, theta: Sequence[float]) -> Gene:
    remaining = iter(theta)

    def convert(node: Gene) -> Gene:
        if not node.parameters:
            return node
        if node.op is None:
            return parameter(next(remaining))
        twin = Gene(node.op, tuple([convert(arg) for arg in node.args]))
        twin.is_simple = node.is_simple
        return twin

    return convert(gene)


def sites(gene: Gene, path: Path = ()) -> Iterator[tuple[Path, Gene]]:
    """Every subtree with the way to it, in the order of `postfix`."""
    for side, arg in enumerate(gene.args):
        yield from sites(arg, (*path, side))
    yield path, gene


def subtree(gene: Gene, path: Path) -> Gene:
    for side in path:
        gene = gene.args[side]
    return gene


def grafted(gene: Gene, path: Path, new: Gene) -> Gene:
    """With `new` in place of the subtree at `path`."""
    if not path or gene.op is None:
        return new
    args = list(gene.args)
    args[path[0]] = grafted(args[path[0]], path[1:], new)
    return join(gene.op, *args)
