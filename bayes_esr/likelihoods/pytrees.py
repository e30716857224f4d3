"""Registers a likelihood's class as a JAX pytree, whose children are the attributes that its `data_fields` name."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np


class _Static:
    """The attributes that are not data. `jax.jit` compiles again, and `jax.tree.map` refuses, if they differ."""

    def __init__(self, attributes: dict[str, Any]) -> None:
        self.attributes = attributes

    def __hash__(self) -> int:
        return hash(frozenset(self.attributes))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and _are_equal(self.attributes, other.attributes)

    def __repr__(self) -> str:
        return repr(self.attributes)


def _are_equal(one: Any, other: Any) -> bool:
    """Compare two attributes, which may be arrays or containers of arrays."""
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(_are_equal(value, other[key]) for key, value in one.items())
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_are_equal, one, other))
    if isinstance(one, np.ndarray | np.generic | jax.Array):
        return np.array_equal(one, other)
    return (one == other) is True


def register(cls: type[Any]) -> None:
    """Make a class a pytree. Its children are the `data_fields` of its bases, and then its own."""
    names = tuple(dict.fromkeys(name for base in cls.__mro__[::-1] for name in vars(base).get("data_fields", ())))

    def flatten(instance: Any) -> tuple[list[tuple[Any, Any]], _Static]:
        static = {name: value for name, value in instance.__getstate__().items() if name not in names}
        return [(jax.tree_util.GetAttrKey(name), getattr(instance, name)) for name in names], _Static(static)

    def unflatten(static: _Static, children: Iterable[Any]) -> Any:
        # The children may be tracers or placeholders, which the checks in __init__ would refuse.
        instance = object.__new__(cls)
        vars(instance).update(static.attributes, **dict(zip(names, children)))
        return instance

    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
