"""A function as a tree of operators, variables, parameters and numbers."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from itertools import count
from typing import Any, ClassVar

import numpy as np

from bayes_esr.expressions.operators import INTEGER_POWER, Operator


class _Leaf:
    """Gives leaves the attributes of a `Call`, so that code can ask any tree for them."""

    __slots__ = ()
    operator: ClassVar[None] = None
    args: ClassVar[tuple["Tree", ...]] = ()
    size: ClassVar[int] = 1
    parameters: ClassVar[int] = 0
    varies: ClassVar[bool] = False
    depth: ClassVar[int] = 1

    @property
    def key(self) -> int:
        return hash(repr(self))  # by text, since Python gives -1 and -2 the same hash


@dataclass(frozen=True, slots=True)
class Variable(_Leaf):
    name: str
    varies: ClassVar[bool] = True
    depth: ClassVar[int] = 0

    @property
    def key(self) -> int:
        return hash(self.name)


@dataclass(frozen=True, slots=True)
class Parameter(_Leaf):
    """A number to be fitted.

    It may carry a `value`, so that a tree made from parts of fitted trees starts where they ended. The value takes no
    part in equality, hashing, printing or saving, so trees that carry values must not be keys of a cache.
    """

    name: str
    value: float | None = field(default=None, compare=False, repr=False)
    parameters: ClassVar[int] = 1
    depth: ClassVar[int] = 0
    key: ClassVar[int] = 0


@dataclass(frozen=True, slots=True)
class Number(_Leaf):
    value: Fraction


@dataclass(frozen=True, slots=True)
class Constant(_Leaf):
    """A named number, such as pi."""

    name: str
    value: float


class _Total:
    """An attribute of a `Call` that is computed, with all the other totals, when one of them is first read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, call: "Call", owner: type) -> Any:
        if call is None:
            return self
        op, u, v, totals = call.operator, call.args[0], call.args[-1], call.__dict__
        if op.arity == 1:
            totals.update(size=u.size + 1, parameters=u.parameters, varies=u.varies, depth=u.depth or 1)
            totals["key"] = hash((op.name, u.key))
        else:
            varies, parameters, left, right = u.varies or v.varies, u.parameters + v.parameters, u.key, v.key
            depth = max(u.depth, (u.depth > 0) + v.depth, 1) if varies or parameters else 1
            totals.update(size=u.size + v.size + 1, parameters=parameters, varies=varies, depth=depth)
            totals["key"] = hash((op.name, right, left) if op.commutative and right < left else (op.name, left, right))
        return totals[self.name]


@dataclass(frozen=True)
class Call:
    """An operator applied to subtrees. Its totals are computed on first use, from those of its arguments.

    Attributes:
        size: the number of nodes.
        parameters: the number of leaves that are parameters.
        varies: whether any leaf is a variable.
        depth: the number of temporary registers that the interpreter needs for it.
        key: equal, within one process, for trees that differ only in their parameters' names and values, or in the
            order of a commutative operator's arguments.
        irreducible_by: the rules that are known to leave it as it is. `rewriting.rewrite` sets this.
    """

    operator: Operator
    args: tuple["Tree", ...]
    size, parameters, varies, depth, key = _Total(), _Total(), _Total(), _Total(), _Total()
    irreducible_by: ClassVar[object] = None

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Call, (self.operator, self.args)  # another process hashes text differently

    @cached_property
    def _hash(self) -> int:
        return hash((self.operator.name, self.args))

    @cached_property
    def _below(self) -> tuple["Tree", ...]:
        """Return the nodes under this one, in postfix order."""
        below: tuple[Tree, ...] = ()
        for arg in self.args:
            below += (*arg._below, arg) if isinstance(arg, Call) else (arg,)
        return below


Leaf = Variable | Parameter | Number | Constant
Tree = Leaf | Call


@dataclass(frozen=True)
class Domain:
    """The variables' names, and which of them are ever negative or zero where the function is evaluated.

    `units` holds each variable's unit as astropy spells it, or None. It is empty if no variable has one.
    """

    names: tuple[str, ...]
    signed: frozenset[str] = frozenset()
    with_zero: frozenset[str] = frozenset()
    units: tuple[str | None, ...] = ()

    @classmethod
    def of(cls, names: tuple[str, ...], points: np.ndarray, units: tuple[str | None, ...] = ()) -> "Domain":
        """Return the domain of `points`, of shape (N, variables)."""
        return cls(
            names,
            frozenset(name for name, column in zip(names, points.T) if (column < 0).any()),
            frozenset(name for name, column in zip(names, points.T) if (column == 0).any()),
            units,
        )


def nodes(tree: Tree) -> Iterator[Tree]:
    """Yield every subtree in postfix order: arguments from left to right, then their operator."""
    return iter((*tree._below, tree) if isinstance(tree, Call) else (tree,))


def complexity(tree: Tree) -> int:
    """Return the number of nodes."""
    return 1 + len(tree._below) if isinstance(tree, Call) else 1


def parameter_names(tree: Tree) -> tuple[str, ...]:
    """Return the names in order of first appearance, which is the order of every parameter vector."""
    return tuple({node.name: None for node in nodes(tree) if type(node) is Parameter})


def is_constant(tree: Tree) -> bool:
    """Say whether the tree holds neither a variable nor a parameter."""
    return {Variable, Parameter}.isdisjoint(map(type, nodes(tree)))


def map_leaves(tree: Tree, change: Callable[[Leaf], Tree]) -> Tree:
    """Return the tree with `change` applied to each leaf, from left to right."""
    if isinstance(tree, Call):
        return Call(tree.operator, tuple([map_leaves(arg, change) for arg in tree.args]))
    return change(tree)


def substitute(tree: Tree, replacements: Mapping[str, Tree]) -> Tree:
    """Return the tree with the named parameters replaced by subtrees."""
    return map_leaves(tree, lambda leaf: replacements.get(leaf.name, leaf) if type(leaf) is Parameter else leaf)


def number_parameters(tree: Tree) -> Tree:
    """Return the tree with every occurrence of a parameter made its own: a0, a1, ... from left to right."""
    index = count()
    return map_leaves(tree, lambda leaf: Parameter(f"a{next(index)}") if type(leaf) is Parameter else leaf)


def evaluate(tree: Tree, values: Mapping[str, Any]) -> Any:
    """Return the tree's value, given its variables and parameters by name as NumPy or JAX arrays that broadcast.

    A parameter that is not given has the value that it carries. Where the function is undefined the result is NaN or
    infinite, without a warning.
    """
    with np.errstate(all="ignore"):
        return evaluate_with(tree, values)


def evaluate_with(
    tree: Tree, values: Mapping[str, Any], visit: Callable[[Call, list[Any], Any], Any] | None = None
) -> Any:
    """Evaluate under the caller's `np.errstate`, with `visit(call, arguments, result)` in place of each result."""
    if type(tree) is Call:
        args = [evaluate_with(arg, values, visit) for arg in tree.args]
        return visit(tree, args, tree.operator(*args)) if visit else tree.operator(*args)
    if type(tree) is Variable or (type(tree) is Parameter and (tree.value is None or tree.name in values)):
        return values[tree.name]
    return np.float64(tree.value)  # type: ignore[union-attr]


def can_be_negative(tree: Tree, domain: Domain) -> bool:
    """Return False only if the tree is never negative on the domain, whatever its parameters."""
    if isinstance(tree, Variable):
        return tree.name in domain.signed
    if isinstance(tree, Parameter):
        return True
    if is_constant(tree) or not isinstance(tree, Call):
        return bool(evaluate(tree, {}) < 0)
    if tree.operator is INTEGER_POWER and evaluate(tree.args[1], {}) % 2:
        return can_be_negative(tree.args[0], domain)
    if tree.operator.positive == "always" or tree.operator is INTEGER_POWER:
        return False
    return tree.operator.positive is None or any(can_be_negative(arg, domain) for arg in tree.args)
