"""The operator table, which holds every trait of every operator, and the named sets of operators."""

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
from bayes_esr.machine import double_precision

Role = Literal["term", "factor", "base", "exponent"]
SUM_PRECEDENCE, PRODUCT_PRECEDENCE, SIGN_PRECEDENCE, POWER_PRECEDENCE, CALL_PRECEDENCE = range(5)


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
        parity: whether it is "even" or "odd" in its first argument. Starts try both roots of an even operator.
        slopes: gives the derivative by each argument, from the result and then the arguments as NumPy arrays.
            Without it, JAX differentiates `apply`.
        roles: what a parameter is as each argument, which sets the distribution of its random starts.
        precedence: how tightly a built-in binds when it is printed between or before its arguments.
        reading_cost: among spellings of equal score, the one with the least total of these is shown.
        series: gives its asymptotic series, from a `series.SeriesAlgebra` and the series of its arguments.
            Without it, limits are found only where its arguments stay finite.
        recipes: formulas for it in other operators, with arguments u and v. A prior learnt from a corpus uses
            them in a search that lacks it.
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
    parity: Literal["even", "odd", None] = field(default=None, compare=False, repr=False)
    slopes: Callable[..., Sequence[Any]] | None = field(default=None, compare=False, repr=False)
    roles: tuple[Role, ...] = field(default=(), compare=False, repr=False)
    precedence: int = field(default=CALL_PRECEDENCE, compare=False, repr=False)
    reading_cost: int = field(default=4, compare=False, repr=False)
    series: Callable[..., Any] | None = field(default=None, compare=False, repr=False)
    recipes: tuple[str, ...] = field(default=(), compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "symbol", self.symbol or self.name)

    def __call__(self, *args: Any) -> Any:
        """Call `apply`. NumPy arrays give a float64 NumPy array, even if it is written in JAX."""
        if BUILT_IN.get(self.name) is self or namespace(*args) is not np:
            return self.apply(*args)
        with double_precision():
            return np.array(self.apply(*map(jax.numpy.asarray, args)))

    @property
    def is_power(self) -> bool:
        """Say whether it raises its first argument to its second, with or without the absolute value."""
        return self.symbol == POWER.symbol

    def differentiator(self) -> Callable[..., Sequence[Any]]:
        """Return `slopes`, or else the same function made by JAX, which compiles on first use and is worth keeping."""
        gradient = jax.jit(jax.grad(lambda args: self.apply(*args).sum()))

        def slopes(_: np.ndarray, *args: np.ndarray) -> list[np.ndarray]:
            with double_precision():
                return [np.asarray(slope) for slope in gradient(list(np.broadcast_arrays(*args)))]

        return self.slopes or slopes

    def __reduce_ex__(self, protocol: Any) -> Any:
        # A built-in travels by name, so that it is the same object in a worker.
        return (_built_in, (self.name,)) if BUILT_IN.get(self.name) is self else super().__reduce_ex__(protocol)


def _built_in(name: str) -> Operator:
    return BUILT_IN[name]


def _array(name: str) -> Callable[..., Any]:
    return lambda *args: getattr(namespace(*args), name)(*args)


def _sympy(name: str, *extra: Any) -> Callable[..., Any]:
    return lambda *args: getattr(importlib.import_module("sympy"), name)(*args, *extra)


def _positive(y: Any) -> Any:
    return namespace(y).where(y > 0, y, np.nan)


def _power_slopes(y: Any, u: Any, v: Any) -> tuple[Any, Any]:
    return v * y / u, y * log_abs(u)


_POWER_INVERSES = (lambda y, v: power(_positive(y), 1 / v), lambda y, u: log_abs(_positive(y)) / log_abs(u))
_TERMS: dict[str, Any] = {"roles": ("term", "term"), "precedence": SUM_PRECEDENCE}
_FACTORS: dict[str, Any] = {"roles": ("factor", "factor"), "precedence": PRODUCT_PRECEDENCE, "positive": "inherited"}

# Throughout, u and v are the arguments, y is the result, and s is the algebra of series.
# fmt: off
ADD = Operator(
    "+", 2, arithmetic.add, arithmetic.add, (arithmetic.sub, arithmetic.sub), **_TERMS,
    positive="inherited", commutative=True, reading_cost=0,
    slopes=lambda y, u, v: (1, 1), series=lambda s, u, v: s.collect(u + v), recipes=("u - (-1)*v",),
)
SUBTRACT = Operator(
    "-", 2, arithmetic.sub, arithmetic.sub, (arithmetic.add, lambda y, u: u - y), **_TERMS, reading_cost=2,
    slopes=lambda y, u, v: (1, -1), series=lambda s, u, v: s.collect(u + s.times(v, -1)), recipes=("u + (-1)*v",),
)
MULTIPLY = Operator(
    "*", 2, arithmetic.mul, arithmetic.mul, (arithmetic.truediv, arithmetic.truediv), **_FACTORS,
    commutative=True, reading_cost=0,
    slopes=lambda y, u, v: (v, u), series=lambda s, u, v: s.multiply(u, v), recipes=("u/inv(v)",),
)
DIVIDE = Operator(
    "/", 2, quotient, quotient, (arithmetic.mul, lambda y, u: u / y), **_FACTORS, reading_cost=3,
    slopes=lambda y, u, v: (1 / v, -y / v), series=lambda s, u, v: s.multiply(u, s.raised(v, -1)),
    recipes=("u*inv(v)",),
)
POWER = Operator(
    "pow", 2, power, arithmetic.pow, _POWER_INVERSES,
    absolute=True, positive="always", logarithmic=True, roles=("base", "exponent"), precedence=POWER_PRECEDENCE,
    slopes=_power_slopes, series=lambda s, u, v: s.power(u, v), recipes=("exp(v*log(u))",),
)
INVERSE = Operator(
    "inv", 1, lambda u: quotient(1, u), lambda u: 1 / u, (lambda y: 1 / y,),
    positive="inherited", degree=-1, parity="odd",
    slopes=lambda y, u: (-y * y,), series=lambda s, u: s.raised(u, -1), recipes=("1/u", "u**-1"),
)
SQRT = Operator(
    "sqrt", 1, lambda u: namespace(u).sqrt(abs(u)), _sympy("sqrt"), (lambda y: _positive(y) ** 2,),
    absolute=True, positive="always", degree=0.5,
    slopes=lambda y, u: (y / (2 * u),), series=lambda s, u: s.raised(s.absolute(u), 0.5), recipes=("u**0.5",),
)
SQUARE = Operator(
    "square", 1, lambda u: u**2, lambda u: u**2, (_array("sqrt"),), positive="always", degree=2, parity="even",
    slopes=lambda y, u: (2 * u,), series=lambda s, u: s.multiply(u, u), recipes=("u**2", "u*u"),
)
CUBE = Operator(
    "cube", 1, lambda u: u**3, lambda u: u**3, (_array("cbrt"),), positive="inherited", degree=3, parity="odd",
    slopes=lambda y, u: (3 * u * u,), series=lambda s, u: s.multiply(u, s.multiply(u, u)),
    recipes=("u**3", "u*square(u)"),
)
EXP = Operator(
    "exp", 1, exponential, _sympy("exp"), (lambda y: log_abs(_positive(y)),), positive="always",
    slopes=lambda y, u: (y,), series=lambda s, u: s.exp(u), recipes=("e**u",),
)
LOG = Operator(
    "log", 1, log_abs, _sympy("log"), (_array("exp"),), absolute=True, logarithmic=True,
    slopes=lambda y, u: (1 / u,), series=lambda s, u: s.log(u), recipes=("log10(u)/a0",),
)
LOG10 = Operator(
    "log10", 1, lambda u: log_abs(u) / math.log(10), _sympy("log", 10), (lambda y: 10**y,),
    absolute=True, logarithmic=True,
    slopes=lambda y, u: (1 / (u * math.log(10)),), series=lambda s, u: s.times(s.log(u), 1 / math.log(10)),
    recipes=("log(u)/a0",),
)
SIN = Operator(
    "sin", 1, _array("sin"), _sympy("sin"), (_array("arcsin"),), period=2 * math.pi, parity="odd",
    slopes=lambda y, u: (np.cos(u),), series=lambda s, u: s.sine(u, 0), recipes=("cos(u - a0)",),
)
COS = Operator(
    "cos", 1, _array("cos"), _sympy("cos"), (_array("arccos"),), period=2 * math.pi, parity="even",
    slopes=lambda y, u: (-np.sin(u),), series=lambda s, u: s.sine(u, 1), recipes=("sin(u + a0)",),
)
TANH = Operator(
    "tanh", 1, _array("tanh"), _sympy("tanh"), (_array("arctanh"),), positive="inherited", parity="odd",
    slopes=lambda y, u: (1 - y * y,), series=lambda s, u: s.tanh(u), recipes=("1 - 2/(exp(2*u) + 1)",),
)
ABS = Operator(
    "abs", 1, abs, abs, (_positive,), positive="always", parity="even",
    slopes=lambda y, u: (np.sign(u),), series=lambda s, u: s.absolute(u), recipes=("pow(u, 1)", "sqrt(square(u))"),
)
# The order of the library's classes, and so of ties in a search, follows the order here.
OPERATORS = {
    op.name: op
    for op in (ADD, MULTIPLY, SUBTRACT, DIVIDE, POWER, INVERSE,
               SQRT, SQUARE, CUBE, EXP, LOG, LOG10, SIN, COS, TANH, ABS)
}

# These two come only from typed formulas: `-u`, and `u**n` for a whole number n, which keeps the sign of u.
NEGATE = Operator(
    "unary -", 1, arithmetic.neg, arithmetic.neg, (arithmetic.neg,),
    symbol="-", parity="odd", precedence=SIGN_PRECEDENCE,
    slopes=lambda y, u: (-1,), series=lambda s, u: s.times(u, -1), recipes=("(-1)*u", "0 - u"),
)
INTEGER_POWER = Operator(
    "**", 2, _array("power"), arithmetic.pow, _POWER_INVERSES,
    positive="inherited", symbol="pow", precedence=POWER_PRECEDENCE,
    slopes=_power_slopes, series=lambda s, u, n: s.raised(u, n[0][1] if n else 0),
)
# fmt: on
BUILT_IN = OPERATORS | {op.name: op for op in (NEGATE, INTEGER_POWER)}

# An operator without recipes takes those of its symbol. The last three are functions that corpora often hold.
RECIPES = {name: op.recipes for name, op in OPERATORS.items()} | {
    "tan": ("sin(u)/cos(u)",),
    "sinh": ("(exp(u) - exp((-1)*u))/2",),
    "cosh": ("(exp(u) + exp((-1)*u))/2",),
}

OPERATOR_SETS = {
    "core": "+ * - / pow inv",
    "extended": "+ * - / pow inv sqrt square exp",
    "oscillatory": "+ * - / pow inv sin",
    "exp_log": "+ * - / pow inv exp log",
    "inflation_a": "+ * - / inv exp log sin sqrt square cube",
}

CONSTANTS = {"pi": math.pi, "e": math.e, "golden": (1 + math.sqrt(5)) / 2}


def is_reserved(name: str) -> bool:
    """Say whether a formula would read `name` as an operator, a constant or one of a0, a1, ..."""
    return name in BUILT_IN or name in CONSTANTS or re.fullmatch(r"a\d+", name) is not None


def check_constants(constants: Mapping[str, float] | None, variables: Sequence[str]) -> dict[str, float]:
    for name, value in (constants or {}).items():
        if not isinstance(name, str) or not name.isidentifier() or is_reserved(name) or name in variables:
            raise ValueError(f"A constant needs a plain name that is not already in use, got {name!r}.")
        if not isinstance(value, Real) or not math.isfinite(value):
            raise ValueError(f"The constant {name} must be a finite number, got {value!r}.")
    return {name: float(value) for name, value in (constants or {}).items()}


def resolve_operators(operators: str | Iterable[str | Operator]) -> tuple[Operator, ...]:
    """Return the operators meant by a set's name, or by a list of set names, operator names and `Operator`s.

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
