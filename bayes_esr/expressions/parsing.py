"""Reads text as a tree. A formula is read by walking a whitelist of Python's syntax tree; it is never run."""

import ast
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction

from bayes_esr import limits
from bayes_esr.expressions.operators import (
    ABS,
    ADD,
    CONSTANTS,
    DIVIDE,
    INTEGER_POWER,
    MULTIPLY,
    NEGATE,
    OPERATORS,
    POWER,
    SUBTRACT,
    Operator,
    is_reserved,
)
from bayes_esr.expressions.tree import (
    Call,
    Constant,
    Number,
    Parameter,
    Tree,
    Variable,
    complexity,
    evaluate,
    is_constant,
    nodes,
    parameter_names,
)

_INFIX = {ast.Add: ADD, ast.Sub: SUBTRACT, ast.Mult: MULTIPLY, ast.Div: DIVIDE, ast.Pow: POWER}
_TOKEN = re.compile(
    r"`(?P<quoted>(?:[^`]|``)+)`|(?P<name>[^\W\d]\w*)|(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<sign>\*\*|[-+*/^(),])|(?P<other>\S)"
)
_FRACTION = re.compile(r"(- )?\d+ / \d+")


def parse(
    formula: str,
    variables: Sequence[str] = ("x",),
    operators: Iterable[Operator] = (),
    constants: Mapping[str, float] | None = None,
    *,
    any_names: bool = False,
) -> Tree:
    """Read a formula. Any name that is not a variable, a constant or an operator is a parameter.

    `operators` and `constants` are the user's own, known beside the built-in ones. A parameter whose name looks like
    a slip for a variable's is refused, unless `any_names` is set, as it may be for formulas that are never fitted.
    """
    if not isinstance(formula, str):
        raise ValueError(f"A formula must be text, such as 'a0 + a1*x', got {type(formula).__name__}.")
    if len(formula) > limits.MAX_FORMULA_CHARACTERS:
        raise ValueError(f"A formula may have {limits.MAX_FORMULA_CHARACTERS} characters, got {len(formula)}.")
    known = OPERATORS | {op.name: op for op in operators}
    tree = _Reader(formula, variables, known, CONSTANTS | dict(constants or {})).read()
    _check(tree, variables)
    if not any_names:
        _refuse_lookalikes(tree, variables)
    return tree


class _Reader:
    def __init__(
        self,
        formula: str,
        variables: Sequence[str],
        operators: Mapping[str, Operator],
        constants: Mapping[str, float],
    ) -> None:
        self.formula, self.variables, self.operators, self.constants = (
            formula,
            variables,
            operators,
            constants,
        )
        # Python sees only placeholders, so a name may be a keyword such as lambda, or any quoted text.
        self.names: dict[str, str] = {}
        self.source = " ".join(map(self._python, _TOKEN.finditer(formula)))

    def _python(self, token: re.Match[str]) -> str:
        if token["other"]:
            raise self._error(f"{token['other']!r} has no meaning here")
        if token["name"] or token["quoted"]:
            placeholder = f"n{len(self.names)}"
            self.names[placeholder] = token["name"] or token["quoted"].replace("``", "`")
            return placeholder
        return "**" if token[0] == "^" else token[0]

    def _error(self, reason: str) -> ValueError:
        shown = self.formula if len(self.formula) < 80 else self.formula[:77] + "..."
        return ValueError(f"Cannot read the formula {shown!r}: {reason}.")

    def read(self) -> Tree:
        # Counting signs first bounds the depth of everything that recurses later.
        if len(re.findall(r"\*\*|[-+*/(]", self.source)) > 3 * limits.MAX_FORMULA_NODES:
            raise self._error(f"the limit is {limits.MAX_FORMULA_NODES} nodes")
        try:
            body = ast.parse(self.source, mode="eval").body
        except SyntaxError as error:
            raise self._error("check its brackets, and write every product with *, as in 2*x") from error
        return self._tree(body, depth=0)

    def _tree(self, node: ast.expr, depth: int) -> Tree:
        if depth > limits.MAX_FORMULA_NODES // 2:
            raise self._error(f"the limit is {limits.MAX_FORMULA_NODES // 2} levels of nesting")
        match node:
            case ast.Constant(value=int() | float() as value):
                if not abs(value) < 1e308:
                    raise self._error("a number is too large")
                return Number(Fraction(repr(value)))
            case ast.Name(id=placeholder):
                return self._leaf(self.names[placeholder])
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self._tree(operand, depth + 1)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                inner = self._tree(operand, depth + 1)
                return Number(-inner.value) if isinstance(inner, Number) else Call(NEGATE, (inner,))
            case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _INFIX:
                return self._infix(node, _INFIX[type(sign)], self._tree(left, depth + 1), self._tree(right, depth + 1))
            case ast.Call(func=ast.Name(id=placeholder), args=args, keywords=[]):
                return self._call(self.names[placeholder], [self._tree(arg, depth + 1) for arg in args])
        raise self._error("it may hold only names, numbers, + - * / ** and calls such as exp(x)")

    def _leaf(self, name: str) -> Tree:
        if name in self.variables:
            return Variable(name)
        if name in self.operators:
            raise self._error(f"{name} is an operator and needs arguments in brackets")
        return Constant(name, self.constants[name]) if name in self.constants else Parameter(name)

    def _infix(self, node: ast.expr, op: Operator, left: Tree, right: Tree) -> Tree:
        start, end = node.col_offset, node.end_col_offset or 0
        bracketed = self.source[:start].endswith("( ") and self.source[end:].startswith(" )")
        if bracketed and _FRACTION.fullmatch(self.source[start:end]):
            assert isinstance(left, Number) and isinstance(right, Number)
            if right.value == 0:
                raise self._error("it divides by zero")
            return Number(left.value / right.value)
        if op is POWER and isinstance(right, Number) and right.value.denominator == 1 and left.operator is not ABS:
            return Call(INTEGER_POWER, (left, right))
        return _absorbing_abs(op, [left, right])

    def _call(self, name: str, args: list[Tree]) -> Tree:
        if name not in self.operators:
            raise self._error(f"{name} is not an operator. The operators are {' '.join(self.operators)}")
        op = self.operators[name]
        if len(args) != op.arity:
            raise self._error(f"{name} takes {op.arity} argument(s), got {len(args)}")
        return _absorbing_abs(op, args)


def _absorbing_abs(op: Operator, args: list[Tree]) -> Call:
    """The abs that exports write inside pow, sqrt and log belongs to the operator, and adds no node."""
    if op.absolute and args[0].operator is ABS:
        args = [args[0].args[0], *args[1:]]
    return Call(op, tuple(args))


def _refuse_lookalikes(tree: Tree, variables: Sequence[str]) -> None:
    used = {node.name for node in nodes(tree) if isinstance(node, Variable)}
    for name in parameter_names(tree):
        if not is_reserved(name) and _looks_like_a_variable(name, variables, used):
            raise ValueError(
                f"{name!r} looks like a variable, but the variables are {', '.join(variables)}, so it would be fitted "
                "as a parameter. Correct it, or if it is a parameter give it another name, such as a0."
            )


def _looks_like_a_variable(name: str, variables: Sequence[str], used: set[str]) -> bool:
    """Return whether the name respells a variable that the formula lacks, or continues a numbered series of them.

    So exp(-r/R) may have the parameter R, and beside a lone x the centre may be x0.
    """

    def plain(text: str) -> str:
        return re.sub(r"[\W_]", "", text).casefold()

    unused = [plain(variable) for variable in variables if variable not in used]
    if plain(name) in unused or (name == "x" and unused):
        return True
    stem = plain(name).rstrip("0123456789")
    series = [variable for variable in variables if re.fullmatch(rf"{re.escape(stem)}\d+", plain(variable))]
    if len(series) < 2:
        return False
    # Beside the masses m1 and m2, m0 and M are usual names for a scale. Unnamed columns are x0, x1, and so on.
    return stem == "x" or re.fullmatch(rf"{re.escape(series[0].rstrip('0123456789'))}[1-9]\d*", name) is not None


def _check(tree: Tree, variables: Sequence[str]) -> None:
    if complexity(tree) > limits.MAX_FORMULA_NODES:
        raise ValueError(f"A formula may have {limits.MAX_FORMULA_NODES} nodes, got {complexity(tree)}.")
    if sum(isinstance(node, Parameter) for node in nodes(tree)) > limits.MAX_FORMULA_PARAMETERS:
        raise ValueError(f"Parameters may appear {limits.MAX_FORMULA_PARAMETERS} times in a formula.")
    strangers = [name for name in parameter_names(tree) if not is_reserved(name)]
    if strangers and not any(isinstance(node, Variable) for node in nodes(tree)):
        raise ValueError(
            f"The formula has no variable, so {strangers[0]!r} would be fitted as a parameter. "
            f"The variables are: {', '.join(variables)}."
        )
    for node in nodes(tree):
        if is_constant(node) and not math.isfinite(evaluate(node, {})):
            raise ValueError("The formula holds a number that is infinite, undefined or too large.")
        if isinstance(node, Call) and node.operator.is_power and is_constant(node.args[1]):
            exponent = float(evaluate(node.args[1], {}))
            if abs(exponent) > limits.MAX_EXPONENT:
                raise ValueError(f"A fixed exponent may be at most {limits.MAX_EXPONENT}, got {exponent:g}.")
