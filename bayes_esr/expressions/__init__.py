"""What a function is: operators, trees, parsing and printing. `symbolic` is imported only when needed."""

from bayes_esr.expressions.operators import CONSTANTS, OPERATOR_SETS, OPERATORS, Operator, resolve_operators
from bayes_esr.expressions.parsing import parse
from bayes_esr.expressions.printing import to_text
from bayes_esr.expressions.tokens import Alphabet
from bayes_esr.expressions.tree import (
    Call,
    Constant,
    Domain,
    Number,
    Parameter,
    Tree,
    Variable,
    complexity,
    evaluate,
    nodes,
    number_parameters,
    parameter_names,
    substitute,
)

__all__ = [
    "CONSTANTS",
    "OPERATORS",
    "OPERATOR_SETS",
    "Alphabet",
    "Call",
    "Constant",
    "Domain",
    "Number",
    "Operator",
    "Parameter",
    "Tree",
    "Variable",
    "complexity",
    "evaluate",
    "nodes",
    "number_parameters",
    "parameter_names",
    "parse",
    "resolve_operators",
    "substitute",
    "to_text",
]
