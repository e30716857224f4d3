"""Stores many trees as one array, with a row of postfix codes for each, padded at the end."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayes_esr.expressions.operators import Operator
from bayes_esr.expressions.tree import Call, Parameter, Tree, Variable

PAD, PARAMETER, NUMBER, FIRST_VARIABLE = range(4)


@dataclass(frozen=True)
class Alphabet:
    """Gives the codes their meaning: PAD, PARAMETER, NUMBER, one for each variable, then one for each operator."""

    variables: tuple[str, ...]
    operators: tuple[Operator, ...]

    @cached_property
    def first_operator(self) -> int:
        return FIRST_VARIABLE + len(self.variables)

    @cached_property
    def codes(self) -> dict[str, int]:
        """Map the name of each variable and operator to its code."""
        names = (*self.variables, *(op.name for op in self.operators))
        return {name: code for code, name in enumerate(names, FIRST_VARIABLE)}

    @cached_property
    def arities(self) -> np.ndarray:
        """Return the number of arguments that each code takes."""
        return np.array([0] * self.first_operator + [op.arity for op in self.operators])

    def operator(self, code: int) -> Operator:
        return self.operators[code - self.first_operator]

    def tree(self, codes: Sequence[int] | np.ndarray) -> Tree:
        """Decode one row that holds no numbers. Its parameters are a0, a1, ... from left to right."""
        stack: list[Tree] = []
        parameters, first_operator = 0, self.first_operator
        for code in codes.tolist() if isinstance(codes, np.ndarray) else codes:
            if code == PARAMETER:
                stack.append(Parameter(f"a{parameters}"))
                parameters += 1
            elif code >= first_operator:
                op = self.operators[code - first_operator]
                stack[-op.arity :] = [Call(op, tuple(stack[-op.arity :]))]
            elif code != PAD:
                stack.append(Variable(self.variables[code - FIRST_VARIABLE]))
        return stack[0]

    def translate(self, codes: np.ndarray, target: "Alphabet") -> np.ndarray:
        """Return the codes of the same trees in an alphabet that includes this one."""
        table = [*range(FIRST_VARIABLE), *(target.codes[name] for name in self.codes)]
        return np.array(table, np.int8)[codes]
