"""Proves that a user's `predict` treats every row alike, by reading the program that JAX traces from it.

It is traced twice: with f returning a value for each row, and with f returning one number. If both programs are
the same chain of elementwise operations, then row i of the prediction is that chain applied to row i of f, for
every function and every value of the nuisances. Whatever cannot be shown in this way counts as not pointwise.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_esr.likelihoods.arrays import Points
from bayes_esr.likelihoods.function import Function, split_columns
from bayes_esr.machine import double_precision

_ARITHMETIC = "abs add cbrt ceil clamp div floor integer_pow max min mul neg pow rem round rsqrt sign sqrt square sub"
_FUNCTIONS = "acos acosh asin asinh atan atan2 atanh cos cosh exp exp2 expm1 log log1p logistic sin sinh tan tanh"
_SPECIAL = "bessel_i0e bessel_i1e digamma erf erf_inv erfc igamma igammac lgamma"
_LOGIC = "and eq ge gt is_finite le lt ne not or select_n shift_left shift_right_arithmetic shift_right_logical xor"
_CASTS = "bitcast_convert_type convert_element_type stop_gradient"
_ELEMENTWISE = frozenset(" ".join([_ARITHMETIC, _FUNCTIONS, _SPECIAL, _LOGIC, _CASTS]).split())
_RESHAPING = frozenset(("broadcast_in_dim", "reshape", "squeeze", "copy"))
_CALLS = frozenset(("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call"))


class _Known(Function):
    """A function whose values are given, and which notes the points at which it is asked for them."""

    def __init__(self, values: Array, variables: Sequence[str], units: Sequence[str | None]) -> None:
        super().__init__(lambda *_: values, variables, units=units)
        self.calls: list[list[Any] | None] = []

    def __call__(self, *points: Points) -> Array:
        self.calls.append(split_columns(self.variables, points, self.units))
        return self._apply()

    def derivative(self, x: Points, order: int = 1, variable: str | None = None) -> Array:
        self.calls.append(None)
        return self._apply()


class Link(NamedTuple):
    """The link function of a pointwise `predict`, which takes any number of values of f to expected values.

    Without a `predict` it is the identity. `keywords` are the nuisances that `predict` takes.
    """

    predict: Callable[..., Array] | None
    keywords: tuple[str, ...]
    variables: tuple[str, ...]
    units: tuple[str | None, ...]

    def __call__(self, values: Array, nuisance: Mapping[str, Any]) -> Array:
        if (predict := self.predict) is None:
            return values

        def one(value: Array) -> Array:
            f = _Known(value, self.variables, self.units)
            with jax.ensure_compile_time_eval():  # as in the proof
                return jnp.reshape(predict(f, **{name: nuisance[name] for name in self.keywords}), ())

        return jax.vmap(one)(values)


def pointwise_points(
    predict: Callable[..., Array],
    keywords: Sequence[str],
    variables: Sequence[str],
    units: Sequence[str | None],
    rows: int,
) -> np.ndarray | None:
    """Return the points (rows, variables) at which `predict` calls f, if it provably treats every row alike."""
    seen: list[list[Any] | None] = []

    def program(values: Array, *nuisances: Array) -> Array:
        f = _Known(values, variables, units)
        f.calls = seen
        # Whatever depends on neither f nor the nuisances is worked out now, so only those leave tracers.
        with jax.ensure_compile_time_eval():
            return jnp.asarray(predict(f, **dict(zip(keywords, nuisances))))

    def describe(shape: tuple[int, ...]) -> str | None:
        inputs = [jax.ShapeDtypeStruct(each, np.float64) for each in (shape, *[()] * len(keywords))]
        traced = jax.make_jaxpr(program)(*inputs)
        size = rows if shape else 1
        if traced.out_avals[0].shape not in (shape, (size,), (size, 1)):
            return None
        return _describe(traced, ["f", *(f"nuisance {name}" for name in keywords)], size)[0]

    with double_precision():
        try:
            chain = describe((rows,))
            if chain is None or chain != describe(()):
                return None
        except (TypeError, ValueError, AttributeError, IndexError):  # the check of the plug-in reports any true fault
            return None
    found = []
    for columns in seen:
        if columns is None or any(isinstance(column, jax.core.Tracer) for column in columns):
            return None
        found.append(np.stack(np.broadcast_arrays(*(np.asarray(column, float) for column in columns)), axis=-1))
    is_fixed = found and found[0].shape == (rows, len(variables)) and all(np.array_equal(p, found[0]) for p in found)
    return found[0] if is_fixed else None


def _describe(closed: Any, inputs: Sequence[str | None], rows: int) -> list[str | None]:
    """Return a hash of the chain of operations behind each output of a jaxpr, or None if it is not elementwise.

    Shapes are left out. An array may hold one number or one for each row, so reshaping cannot reorder the rows.
    """
    jaxpr = closed.jaxpr
    known = dict(zip(jaxpr.constvars, map(_constant, closed.consts))) | dict(zip(jaxpr.invars, inputs))

    def read(atom: Any) -> str | None:
        return _constant(atom.val) if hasattr(atom, "val") else known[atom]

    for equation in jaxpr.eqns:
        name, params, args = equation.primitive.name, equation.params, [read(atom) for atom in equation.invars]
        inner, out = (
            params.get("jaxpr", params.get("call_jaxpr")),
            equation.outvars[0].aval if equation.outvars else None,
        )
        results: list[str | None] = [None] * len(equation.outvars)
        if name in _CALLS and hasattr(inner, "consts"):
            results = _describe(inner, args, rows)
        elif None in args or out is None or getattr(out, "size", None) not in (1, rows):
            pass
        elif name in _RESHAPING and not (name == "reshape" and params.get("dimensions")):
            results = args[:1]
        elif name == "convert_element_type" and out.dtype == equation.invars[0].aval.dtype:
            results = args
        elif name in _ELEMENTWISE:
            settings = sorted((key, str(value)) for key, value in params.items() if "sharding" not in key)
            results = [hashlib.sha256(repr((name, settings, args)).encode()).hexdigest()]
        known.update(zip(equation.outvars, results))
    return [read(atom) for atom in jaxpr.outvars]


def _constant(value: Any) -> str | None:
    """Return the one number that fills an array, or None if its entries differ or are not known."""
    if isinstance(value, jax.core.Tracer) or jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.extended):
        return None
    distinct = np.unique(np.asarray(value))
    return repr(distinct.item()) if len(distinct) == 1 else None
