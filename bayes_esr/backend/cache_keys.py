"""Cache keys: what a JAX function computes, separated into its code and the arrays that it closes over."""

import hashlib
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from bayes_esr.machine import double_precision

_UNKNOWN = "bayes_esr_unknown"
_CUSTOM_CALL = re.compile(r'custom_call\s+@"?([^\s("]+)')
# The calls that are known to depend on nothing but their arguments.
_PURE_CALL = re.compile(rf"{_UNKNOWN}|(lapack|cusolver|hipsolver)_\w+|mhlo\.\w+|Sharding")
_DERIVATIVE = re.compile(r'derivative = "([\d,]*)"')


class CacheKey(NamedTuple):
    """Two functions with one `code` compute the same from the same `arrays`, unless the key `is_opaque`.

    Attributes:
        code: a digest of the operations, of any numbers and arrays within them, and of which `arrays` are equal.
        arrays: the distinct arrays that the function closes over, by their digests, in order of use.
        is_opaque: the code does not show all of the function's work, as when it calls back into Python.
        order: the highest order of any derivative that it takes of `unknown_function`.
    """

    code: str
    arrays: dict[str, Any]
    is_opaque: bool
    order: int = 0

    def including(self, *facts: object) -> "CacheKey":
        """Return a key whose code also depends on the repr of these facts."""
        return self._replace(code=digest(self.code, *facts))

    def signature(self, values: Callable[[], Iterable[np.ndarray]]) -> str:
        """Return a digest of the code and the data, which is the same for the same function in any process.

        Opaque code is identified by its `values` at fixed inputs. If none of them is finite, it cannot be
        identified, and its signature equals no other.
        """
        if not self.is_opaque:
            return digest(self.code, *self.arrays)
        # NaN has many bit patterns.
        found = [(np.isfinite(each).any(), array_digest(np.where(np.isnan(each), np.nan, each))) for each in values()]
        return digest(self.code, *self.arrays, found) if any(finite for finite, _ in found) else uuid.uuid4().hex


def cache_key(function: Callable[..., Any], *example: Any) -> CacheKey:
    """Return the key of `function` for arguments shaped like `example`.

    It rests on the lowered code, since the text of a jaxpr leaves out arrays and rounds numbers.
    """
    with double_precision():
        # JAX remembers the trace of a function object, but what that object closes over may have changed since.
        traced, outputs = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*example)
        opened = jax.jit(partial(jax.core.eval_jaxpr, traced.jaxpr), keep_unused=True)
        text = opened.lower(traced.consts, *jax.tree.leaves(example)).as_text()
        digests = [array_digest(array) for array in traced.consts]
        repeats = [digests.index(each) for each in digests]
        code = digest(text, repeats, embedded_digests(traced.jaxpr), str(jax.tree.structure(outputs)))
    order = max((len(each.split(",")) for each in _DERIVATIVE.findall(text) if each), default=0)
    return CacheKey(code, dict(zip(digests, traced.consts)), is_opaque(text), order)


def is_opaque(text: str) -> bool:
    """Return whether this StableHLO calls code that it does not show, and that may hold data of its own."""
    return not all(_PURE_CALL.fullmatch(target) for target in _CUSTOM_CALL.findall(text))


def digest(*facts: object) -> str:
    """Return a hash of the repr of these facts."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def array_digest(array: Any) -> str:
    """Return text that identifies the array's type, shape and contents."""
    if isinstance(array, Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        return f"{array.dtype}{array_digest(jax.random.key_data(array))}"
    array = np.asarray(array)
    return f"{array.dtype}{array.shape}{hashlib.sha256(np.ravel(array).view(np.uint8).data).hexdigest()}"


def embedded_digests(jaxpr: Any) -> list[str]:
    """Return the digests of the arrays that a jaxpr holds within itself, as literals or in an inner `jax.jit`.

    Under JAX_USE_SIMPLIFIED_JAXPR_CONSTANTS these are all of its arrays, and the lowered code omits them.
    """
    visited: set[int] = set()

    def arrays(jaxpr: Any) -> Iterator[Any]:
        for atom in (*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)):
            if hasattr(atom, "val") and atom.aval.shape:
                yield atom.val
        for inner in jax.tree.leaves([equation.params for equation in jaxpr.eqns]):
            if hasattr(inner, "eqns") and id(inner) not in visited:
                visited.add(id(inner))
                yield from (*getattr(inner, "consts", ()), *arrays(inner))

    return [array_digest(array) for array in arrays(jaxpr)]


def unknown_function(*args: Any) -> Array:
    """Stand for any elementwise function of these arguments in a `cache_key`. It can be traced, but not run.

    Each call stays in the code as one operation, which shows its arguments in order and the derivative that is
    taken. Nothing can simplify or imitate that operation, so two uses of the function never look alike.
    """
    columns = jnp.broadcast_arrays(*(jnp.asarray(arg, float) for arg in args))
    return _unknown.bind(*columns, varied=())


def _unknown_jvp(args: Sequence[Array], tangents: Sequence[Any], varied: tuple[int, ...]) -> tuple[Array, Array]:
    """Apply the chain rule. `varied` holds the positions of the arguments by which it is already differentiated."""
    terms = [
        _unknown.bind(*args, varied=tuple(sorted((*varied, index)))) * tangent
        for index, tangent in enumerate(tangents)
        if not isinstance(tangent, ad.Zero)
    ]
    return _unknown.bind(*args, varied=varied), sum(terms[1:], terms[0]) if terms else jnp.zeros_like(args[0])


def _unknown_batched(args: Sequence[Array], axes: Sequence[Any], varied: tuple[int, ...]) -> tuple[Array, int]:
    moved = (arg[None] if axis is None else jnp.moveaxis(arg, axis, 0) for arg, axis in zip(args, axes))
    return _unknown.bind(*jnp.broadcast_arrays(*moved), varied=varied), 0


def _unknown_lowered(context: Any, *args: Any, varied: tuple[int, ...]) -> Any:
    return jax.ffi.ffi_lowering(_UNKNOWN)(context, *args, derivative=",".join(map(str, varied)))


# A custom_jvp would not do: JAX drops its rule when it differentiates a loop in reverse mode.
_unknown = Primitive(_UNKNOWN)
_unknown.def_abstract_eval(lambda *args, varied: jax.core.ShapedArray(args[0].shape, args[0].dtype))
ad.primitive_jvps[_unknown] = _unknown_jvp
batching.primitive_batchers[_unknown] = _unknown_batched
mlir.register_lowering(_unknown, _unknown_lowered)


def differentiated(function: Callable[..., Any], order: int) -> Callable[..., Any]:
    """Return a function that gives the value and every derivative up to `order`, along its own arguments.

    The key of that function shows any custom rule of differentiation, and any `stop_gradient`.
    """
    if not order:
        return function
    lower = differentiated(function, order - 1)
    return lambda *args: jax.jvp(lower, args, args)
