"""Function priors: the cost, in nats, of a tree's structure."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np

from bayes_esr.expressions import Alphabet, Call, Number, Parameter, Tree, nodes
from bayes_esr.library import Library


class FunctionPrior(ABC):
    """Attributes:
    name: how results describe it.
    by_shape: whether a cost depends on more than a tree's size and set of symbols.
    """

    name: str
    by_shape = True

    @abstractmethod
    def tree_cost(self, tree: Tree) -> float:
        """Return -log of the tree's prior probability."""

    def within(self, alphabet: Alphabet, constants: Iterable[str] = ()) -> "FunctionPrior":
        """Return the prior of a search with these variables and operators, and these named numbers of the user's."""
        return self

    def cheapest(self, library: Library, form: int) -> Tree | None:
        """Return the form's cheapest spelling, if the prior has a better way to find it than pricing a list."""
        return None

    def estimate(self, library: Library, heads: np.ndarray) -> np.ndarray:
        """Estimate the cost of the cheapest member of each class."""
        return np.array([self.tree_cost(library.alphabet.tree(codes)) for codes in library.codes(heads)])


def least_in_class(library: Library, costs: np.ndarray) -> np.ndarray:
    """Return each form's cost, with each head's lowered to that of the cheapest form in its class."""
    irredundant, least = library.forms["irredundant"], costs.copy()
    np.minimum.at(least, library.forms["head"][irredundant], costs[irredundant])
    return least


def integer_cost(tree: Tree) -> float:
    """Return the sum of log|c| over the tree's integers. A fraction has two, and 0 costs nothing."""
    numbers = [node.value for node in nodes(tree) if isinstance(node, Number)]
    return sum(math.log(max(1, abs(number.numerator)) * number.denominator) for number in numbers)


class NodeCount(FunctionPrior):
    """k log n for k nodes and n distinct symbols, plus the integers. Parameters and numbers are one symbol."""

    name, by_shape = "node count", False

    def tree_cost(self, tree: Tree) -> float:
        symbols = [
            node.operator.symbol
            if isinstance(node, Call)
            else ""
            if isinstance(node, Parameter | Number)
            else node.name
            for node in nodes(tree)
        ]
        return len(symbols) * math.log(len(set(symbols))) + integer_cost(tree)

    def estimate(self, library: Library, heads: np.ndarray) -> np.ndarray:
        return least_in_class(library, form_costs(library))[heads]


def form_costs(library: Library) -> np.ndarray:
    """Return k log n for each form, in its shortest spelling with the fewest symbols."""
    return library.forms["size"] * np.log(np.bitwise_count(library.forms["symbols"]), dtype=float)
