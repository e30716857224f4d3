"""Trees, operators and priors as JSON. Everything goes by name, so that no table's order or numbering matters."""

import inspect
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import jax
import numpy as np

from bayes_esr.expressions import Call, Constant, Number, Operator, Parameter, Tree, Variable, evaluate, nodes
from bayes_esr.expressions.operators import BUILT_IN
from bayes_esr.expressions.tree import is_constant
from bayes_esr.machine import double_precision
from bayes_esr.scoring.parameter_priors import AS_WRITTEN
from bayes_esr.scoring.priors import FunctionPrior, NodeCount

_SAMPLED = (0.37, 1.9, -0.61, 7.3, -2.4)  # arguments at which a user's operator is recorded


def encode_tree(tree: Tree) -> list[list[Any]]:
    """Return the tree's nodes in postfix order."""
    return [_encode_node(node) for node in nodes(tree)]


def _encode_node(node: Tree) -> list[Any]:
    match node:
        case Call():
            return ["call", node.operator.name]
        case Number():
            return ["number", node.value.numerator, node.value.denominator]
        case Constant():
            return ["constant", node.name, node.value]
    return ["variable" if isinstance(node, Variable) else "parameter", node.name]


def decode_tree(tokens: Sequence[Sequence[Any]], operators: Mapping[str, Operator]) -> Tree:
    leaves: dict[str, Any] = {
        "variable": Variable,
        "parameter": Parameter,
        "constant": Constant,
        "number": lambda numerator, denominator: Number(Fraction(numerator, denominator)),
    }
    stack: list[Tree] = []
    for kind, *details in tokens:
        if kind == "call":
            op = operators[details[0]]
            stack[-op.arity :] = [Call(op, tuple(stack[-op.arity :]))]
        else:
            stack.append(leaves[kind](*details))
    (tree,) = stack
    return tree


def encode_operators(operators: Sequence[Operator], trees: Sequence[Tree]) -> dict[str, Any]:
    """Describe the user's own among these operators and in these trees: how each prints, and a few of its values.

    The values tell it from another of the same name. They include those in the trees' constant parts, whose
    signs decide how a formula prints.
    """
    calls = [node for tree in trees for node in nodes(tree) if isinstance(node, Call)]
    own = {op.name: op for op in (*operators, *(call.operator for call in calls)) if BUILT_IN.get(op.name) is not op}
    encoded = {}
    with double_precision():
        for name, op in own.items():
            points = [pair[: op.arity] for pair in zip(_SAMPLED, _SAMPLED[1:] + _SAMPLED[:1])]
            fixed = (call.args for call in calls if call.operator.name == name and is_constant(call))
            points += sorted({tuple(float(evaluate(arg, {})) for arg in args) for args in fixed})
            values = np.column_stack([points, _apply(op, np.array(points))]).tolist()
            encoded[name] = {"arity": op.arity, "absolute": op.absolute, "positive": op.positive, "values": values}
    return encoded


def _apply(op: Operator, points: np.ndarray) -> np.ndarray:
    with double_precision(), np.errstate(all="ignore"):
        return np.asarray(op.apply(*points.T))


def is_same_operator(op: Operator, encoded: Mapping[str, Any]) -> bool:
    values = np.array(encoded["values"])
    return op.arity == encoded["arity"] and np.allclose(
        _apply(op, values[:, :-1]), values[:, -1], rtol=1e-9, atol=0, equal_nan=True
    )


def absent_operator(name: str, encoded: Mapping[str, Any]) -> Operator:
    """Return a placeholder for an operator whose code was not given. It prints, and refuses to be evaluated."""
    known = {tuple(row[:-1]): np.float64(row[-1]) for row in encoded["values"]}

    def apply(*args: Any) -> Any:
        if all(isinstance(arg, float) for arg in args) and args in known:
            return known[args]
        raise ValueError(f"This needs your operator {name!r}. Open the results with load(path, operators=[...]).")

    return Operator(name, encoded["arity"], apply, absolute=encoded["absolute"], positive=encoded["positive"])


def encode_function_prior(prior: FunctionPrior) -> dict[str, Any]:
    """Describe a function prior. One of the user's own class is code, so only its kind is kept."""
    if type(prior) is NodeCount:
        return {"kind": "node count"}
    from bayes_esr.scoring.katz import Katz

    if type(prior) is not Katz:
        return {"kind": "own"}
    return {"kind": "katz", "model": prior.to_dict(), "formulas": list(prior.formulas)}


def decode_function_prior(encoded: Mapping[str, Any]) -> FunctionPrior:
    if encoded["kind"] == "node count":
        return NodeCount()
    from bayes_esr.scoring.katz import Katz

    prior = Katz.from_dict(encoded["model"])
    formulas = encoded.get("formulas", list(prior.formulas))  # a shipped corpus may have changed since
    return prior if formulas == list(prior.formulas) else Katz.from_dict({**encoded["model"], "corpus": formulas})


def encode_parameter_prior(prior: Any) -> dict[str, Any]:
    """Describe a distribution, if it is NumPyro's own and made from numbers and other such distributions."""
    if prior is None:
        return {"kind": "default"}
    if isinstance(prior, str):
        return {"kind": prior}
    import numpyro.distributions as dist

    if getattr(dist, type(prior).__name__, None) is not type(prior):
        return {"kind": "own"}
    arguments: dict[str, Any] = {}
    for name in inspect.signature(type(prior).__init__).parameters.keys() - {"self", "validate_args"}:
        value = getattr(prior, name, None)
        if isinstance(value, int | float | np.number | np.ndarray | jax.Array):
            arguments[name] = np.asarray(value).tolist()
        elif isinstance(value, dist.Distribution) and (inner := encode_parameter_prior(value))["kind"] != "own":
            arguments[name] = inner
        else:
            return {"kind": "own"}
    return {"kind": "numpyro", "class": type(prior).__name__, "arguments": dict(sorted(arguments.items()))}


def decode_parameter_prior(encoded: Mapping[str, Any]) -> Any:
    if encoded["kind"] == "default":
        return None
    if encoded["kind"] == AS_WRITTEN:
        return AS_WRITTEN
    import numpyro.distributions as dist

    family: Any = getattr(dist, encoded["class"], None)
    if not (isinstance(family, type) and issubclass(family, dist.Distribution)):
        raise ValueError(f"NumPyro has no distribution {encoded['class']!r}. Pass parameter_prior= to load.")

    def argument(value: Any) -> Any:
        if isinstance(value, dict):
            return decode_parameter_prior(value)
        return np.array(value) if isinstance(value, list) else value

    with double_precision():
        return family(**{name: argument(value) for name, value in encoded["arguments"].items()})
