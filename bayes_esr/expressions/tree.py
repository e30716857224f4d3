"""A function as a tree of operators, variables, parameters and numbers."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from bayes_esr.expressions.operators import INTEGER_POWER, Operator


@dataclass(frozen=True, slots=True)
class Variable:
    name: str


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str


@dataclass(frozen=True, slots=True)
class Number:
    value: Fraction


@dataclass(frozen=True, slots=True)
class Constant:
    """A named number, such as pi."""

    name: str
    value: float


@dataclass(frozen=True)
class Call:
    operator: Operator
    args: tuple["Tree", ...]

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Call, (self.operator, self.args)  # another process hashes text differently

    @cached_property
    def _hash(self) -> int:
        return hash((self.operator.name, self.args))

    @cached_property
    def _below(self) -> tuple["Tree", ...]:
        """The nodes under this one, in postfix order."""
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
        """The domain of `points`, of shape (N, variables)."""
        return cls(
            names,
            frozenset(name for name, column in zip(names, points.T) if (column < 0).any()),
            frozenset(name for name, column in zip(names, points.T) if (column == 0).any()),
            units,
        )


def nodes(tree: Tree) -> Iterator[Tree]:
    """Every subtree in postfix order: arguments from left to right, then their operator."""
    return iter((*tree._below, tree) if isinstance(tree, Call) else (tree,))


def complexity(tree: Tree) -> int:
    """The number of nodes."""
    return 1 + len(tree._below) if isinstance(tree, Call) else 1


def parameter_names(tree: Tree) -> tuple[str, ...]:
    """In order of first appearance, which is the order of every parameter vector."""
    return tuple({node.name: None for node in nodes(tree) if type(node) is Parameter})


def is_constant(tree: Tree) -> bool:
    """Whether the tree holds neither a variable nor a parameter."""
    return {Variable, Parameter}.isdisjoint(map(type, nodes(tree)))


def map_leaves(tree: Tree, change: Callable[[Leaf], Tree]) -> Tree:
    """The tree with `change` applied to each leaf, from left to right."""
    if isinstance(tree, Call):
        return Call(tree.operator, tuple([map_leaves(arg, change) for arg in tree.args]))
    return change(tree)


def substitute(tree: Tree, replacements: Mapping[str, Tree]) -> Tree:
    """The tree with the named parameters replaced by subtrees."""
    return map_leaves(tree, lambda leaf: replacements.get(leaf.name, leaf) if type(leaf) is Parameter else leaf)


def number_parameters(tree: Tree) -> Tree:
    """The tree with every occurrence of a parameter made its own: a0, a1, ... from left to right."""
    index = count()
    return map_leaves(tree, lambda leaf: Parameter(f"a{next(index)}") if type(leaf) is Parameter else leaf)


def evaluate(tree: Tree, values: Mapping[str, Any]) -> Any:
    """The tree's value, given its variables and parameters by name as NumPy or JAX arrays that broadcast.

    Where the function is undefined the result is NaN or infinite, without a warning.
    """

    def value(node: Tree) -> Any:
        if isinstance(node, Call):
            return node.operator(*map(value, node.args))
        return values[node.name] if isinstance(node, Variable | Parameter) else np.float64(node.value)

    with np.errstate(all="ignore"):
        return value(tree)


def can_be_negative(tree: Tree, domain: Domain) -> bool:
    """False only if the tree is never negative on the domain, whatever its parameters."""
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
