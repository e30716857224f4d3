"""The operator table and the named sets."""

import importlib
import math
import operator as arithmetic
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal

import jax
import numpy as np

from bayes_esr.expressions.elementary import exponential, log_abs, namespace, power, quotient


@dataclass(frozen=True)
class Operator:
    """A function of one or two arguments from which formulas are built.

    Example: ``Operator("sinh", arity=1, apply=jnp.sinh, symbolic=sympy.sinh)``

    Attributes:
        apply: elementwise and written in JAX.
        symbolic: the same on SymPy expressions. Without it, exports show an unevaluated function.
        inverses: for each argument, its value given the result (and then the other argument). Optional; it
            lets starting points pass through the data.
        absolute: the first argument is taken in absolute value, and is exported so where it can be negative.
        positive: whether the result is never negative "always", or when the arguments are ("inherited").
        degree: the operator raises its argument to this fixed power.
        logarithmic: it depends on its first argument only through the logarithm of its size.
        period: it repeats after this much. Fits then start from a periodogram, and keep phases within a turn.
        symbol: what function priors count it as; by default its name.
    """

    name: str
    arity: int
    apply: Callable[..., Any] = field(hash=False, repr=False)
    symbolic: Callable[..., Any] | None = field(default=None, compare=False, repr=False)
    inverses: tuple[Callable[..., Any], ...] = field(default=(), compare=False, repr=False)
    absolute: bool = field(default=False, compare=False, repr=False)
    positive: Literal["always", "inherited", None] = field(default=None, compare=False, repr=False)
    commutative: bool = field(default=False, compare=False, repr=False)
    symbol: str = field(default="", compare=False, repr=False)
    degree: float | None = field(default=None, compare=False, repr=False)
    logarithmic: bool = field(default=False, compare=False, repr=False)
    period: float | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "symbol", self.symbol or self.name)

    def __call__(self, *args: Any) -> Any:
        """`apply`, which for NumPy arrays gives a float64 NumPy array even if it is written in JAX."""
        if BUILT_IN.get(self.name) is self or namespace(*args) is not np:
            return self.apply(*args)
        with jax.enable_x64(True):
            return np.array(self.apply(*map(jax.numpy.asarray, args)))

    def __reduce_ex__(self, protocol: Any) -> Any:
        # A built-in travels by name, so that it is the same object in a worker.
        return (_built_in, (self.name,)) if BUILT_IN.get(self.name) is self else super().__reduce_ex__(protocol)


def _built_in(name: str) -> Operator:
    return BUILT_IN[name]


def _array(name: str) -> Callable[..., Any]:
    return lambda *args: getattr(namespace(*args), name)(*args)


def _sympy(name: str, *extra: Any) -> Callable[..., Any]:
    return lambda *args: getattr(importlib.import_module("sympy"), name)(*args, *extra)


def _positive(t: Any) -> Any:
    return namespace(t).where(t > 0, t, np.nan)


def _exact(name: str, apply: Callable[..., Any], *inverses: Callable[..., Any], **traits: Any) -> Operator:
    """An operator whose one definition serves arrays and SymPy alike."""
    return Operator(name, len(inverses), apply, apply, inverses, **traits)


def _unary(name: str, apply: Callable[..., Any], symbolic: Any, inverse: Any, **traits: Any) -> Operator:
    return Operator(name, 1, apply, symbolic, (inverse,), **traits)


_POWER_INVERSES = (lambda t, v: power(_positive(t), 1 / v), lambda t, u: log_abs(_positive(t)) / log_abs(u))

ADD = _exact("+", arithmetic.add, arithmetic.sub, arithmetic.sub, positive="inherited", commutative=True)
SUBTRACT = _exact("-", arithmetic.sub, arithmetic.add, lambda t, u: u - t)
MULTIPLY = _exact("*", arithmetic.mul, arithmetic.truediv, arithmetic.truediv, positive="inherited", commutative=True)
DIVIDE = _exact("/", quotient, arithmetic.mul, lambda t, u: u / t, positive="inherited")
POWER = Operator("pow", 2, power, arithmetic.pow, _POWER_INVERSES, absolute=True, positive="always", logarithmic=True)
INVERSE = _exact("inv", lambda u: quotient(1, u), lambda t: 1 / t, positive="inherited", degree=-1)

# These two come only from typed formulas: `-u`, and `u**n` for a whole number n, which keeps the sign of u.
NEGATE = _exact("unary -", arithmetic.neg, arithmetic.neg, symbol="-")
INTEGER_POWER = Operator("**", 2, _array("power"), arithmetic.pow, _POWER_INVERSES, positive="inherited", symbol="pow")

OPERATORS = {
    op.name: op
    for op in (
        *(ADD, MULTIPLY, SUBTRACT, DIVIDE, POWER, INVERSE),
        _unary(
            "sqrt",
            lambda u: namespace(u).sqrt(abs(u)),
            _sympy("sqrt"),
            lambda t: _positive(t) ** 2,
            absolute=True,
            positive="always",
            degree=0.5,
        ),
        _exact("square", lambda u: u**2, _array("sqrt"), positive="always", degree=2),
        _exact("cube", lambda u: u**3, _array("cbrt"), positive="inherited", degree=3),
        _unary("exp", exponential, _sympy("exp"), lambda t: log_abs(_positive(t)), positive="always"),
        _unary("log", log_abs, _sympy("log"), _array("exp"), absolute=True, logarithmic=True),
        _unary(
            "log10",
            lambda u: log_abs(u) / math.log(10),
            _sympy("log", 10),
            lambda t: 10**t,
            absolute=True,
            logarithmic=True,
        ),
        _unary("sin", _array("sin"), _sympy("sin"), _array("arcsin"), period=2 * math.pi),
        _unary("cos", _array("cos"), _sympy("cos"), _array("arccos"), period=2 * math.pi),
        _unary("tanh", _array("tanh"), _sympy("tanh"), _array("arctanh"), positive="inherited"),
        _unary("abs", abs, abs, _positive, positive="always"),
    )
}
BUILT_IN = OPERATORS | {op.name: op for op in (NEGATE, INTEGER_POWER)}

OPERATOR_SETS = {
    "core": "+ * - / pow inv",
    "extended": "+ * - / pow inv sqrt square exp",
    "oscillatory": "+ * - / pow inv sin",
    "exp_log": "+ * - / pow inv exp log",
    "inflation_a": "+ * - / inv exp log sin sqrt square cube",
}

CONSTANTS = {"pi": math.pi, "e": math.e, "golden": (1 + math.sqrt(5)) / 2}


def is_reserved(name: str) -> bool:
    """Whether a formula would read `name` as an operator, a constant or one of a0, a1, ..."""
    return name in BUILT_IN or name in CONSTANTS or re.fullmatch(r"a\d+", name) is not None


def check_constants(constants: Mapping[str, float] | None, variables: Sequence[str]) -> dict[str, float]:
    for name, value in (constants or {}).items():
        if not isinstance(name, str) or not name.isidentifier() or is_reserved(name) or name in variables:
            raise ValueError(f"A constant needs a plain name that is not already in use, got {name!r}.")
        if not isinstance(value, Real) or not math.isfinite(value):
            raise ValueError(f"The constant {name} must be a finite number, got {value!r}.")
    return {name: float(value) for name, value in (constants or {}).items()}


def resolve_operators(operators: str | Iterable[str | Operator]) -> tuple[Operator, ...]:
    """The operators meant by a set's name, or by a list of set names, operator names and `Operator`s.

    They come in the table's order, the user's own last, so that equal requests share one library.
    """
    if isinstance(operators, str):
        operators = operators.replace(",", " ").split()
    if not isinstance(operators, Iterable):
        raise ValueError(f"operators must be a set's name or a list of operators, got {operators!r}.")
    chosen: dict[str, Operator] = {}
    for item in operators:
        for op in _expand(item):
            if chosen.setdefault(op.name, op) != op:
                raise ValueError(f"Two different operators are called {op.name!r}. Rename one.")
    if not chosen:
        raise ValueError(f"operators is empty. Name a set: {', '.join(OPERATOR_SETS)}.")
    return tuple(chosen[name] for name in dict.fromkeys([*OPERATORS, *sorted(chosen)]) if name in chosen)


def _expand(item: object) -> list[Operator]:
    if isinstance(item, Operator):
        return [item if OPERATORS.get(item.name) is item else _checked(item)]
    if isinstance(item, str) and (item in OPERATOR_SETS or item in OPERATORS):
        return [OPERATORS[name] for name in OPERATOR_SETS.get(item, item).split()]
    raise ValueError(
        f"Unknown operator {item!r}. The sets are {', '.join(OPERATOR_SETS)}; the operators are "
        f"{' '.join(OPERATORS)}. Define any other with Operator(name, arity, apply)."
    )


def _checked(op: Operator) -> Operator:
    if not isinstance(op.name, str) or not op.name.isidentifier() or is_reserved(op.name):
        raise ValueError(f"An operator needs a plain name that is not already in use, got {op.name!r}.")
    if op.arity not in (1, 2):
        raise ValueError(f"Operator {op.name!r} must have arity 1 or 2, got {op.arity!r}.")
    args = (jax.ShapeDtypeStruct((3,), np.float32),) * op.arity
    try:
        shape = getattr(jax.eval_shape(lambda *u: jax.jvp(op.apply, u, u)[0], *args), "shape", None)
    except TypeError as error:
        raise ValueError(
            f"Operator {op.name!r} must take {op.arity} array(s) and be written with jax.numpy, not NumPy "
            f"or math: {str(error).splitlines()[0]}"
        ) from error
    if shape != (3,):
        raise ValueError(f"Operator {op.name!r} must act elementwise: shape (3,) gave {shape}.")
    return op
