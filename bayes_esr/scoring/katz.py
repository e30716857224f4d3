"""A function prior learned from a corpus of equations (Bartlett, Desmond & Ferreira, arXiv:2304.06333)."""

import math
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from bayes_esr.expressions import (
    CONSTANTS,
    OPERATORS,
    Alphabet,
    Call,
    Constant,
    Operator,
    Tree,
    Variable,
    nodes,
    resolve_operators,
)
from bayes_esr.expressions.rewriting import in_operators
from bayes_esr.library import Library
from bayes_esr.limits import check_whole_numbers
from bayes_esr.scoring.corpus import SHIPPED, Corpus, read_corpus, read_formula
from bayes_esr.scoring.priors import FunctionPrior, integer_cost, least_in_class

if TYPE_CHECKING:
    from bayes_esr.scoring.backoff import BackOff
    from bayes_esr.scoring.katz_extraction import CheapestSpellings


class Katz(FunctionPrior):
    """Makes functions cheap that are built as a corpus's formulas are.

    A tree costs -sum(log P) over its nodes, each given its nearest ancestors and, for a second argument, its
    sibling. On top come log|c| for each integer, log d for each use of one of d variables, and the log of the
    number of named constants for each use of one.

    Args:
        corpus: "physics", "astro" or "inflation"; the path of a text or CSV file; or a list of formulas.
        order: the length of the n-grams: a node and up to `order` - 1 ancestors.
        min_count: an n-gram seen no more often than this is treated as unseen.
    """

    def __init__(self, corpus: Corpus, order: int = 3, min_count: int = 0) -> None:
        check_whole_numbers(order=(order, 1), min_count=(min_count, 0))
        self.order, self.min_count = int(order), int(min_count)
        self.formulas, self._trees = zip(*read_corpus(corpus))
        self._shipped = corpus if isinstance(corpus, str) and corpus in SHIPPED else None
        source = self._shipped or f"{len(self.formulas)} formula{'s' * (len(self.formulas) > 1)}"
        self.name = f"Katz({source}, order={order}{f', min_count={min_count}' if min_count else ''})"
        self._alphabet = Alphabet((), ())
        self._constants = frozenset(CONSTANTS)
        self._models: dict[tuple[tuple[str, ...], bool], BackOff] = {}  # shared with the copies from `within`
        self._model: BackOff | None = None
        self._spellings: CheapestSpellings | None = None

    def __repr__(self) -> str:
        return self.name

    def __getstate__(self) -> dict[str, Any]:
        """A copy leaves behind the tables, which are large and quickly rebuilt."""
        return vars(self) | {"_models": {}, "_model": None, "_spellings": None}

    def to_dict(self) -> dict[str, Any]:
        """Return plain data from which `from_dict` rebuilds the prior. A file's formulas are included."""
        return {"corpus": self._shipped or list(self.formulas), "order": self.order, "min_count": self.min_count}

    @classmethod
    def from_dict(cls, description: Mapping[str, Any]) -> "Katz":
        """Rebuild the prior that `to_dict` described. A description never names a file to read."""
        corpus = description.get("corpus")
        if set(description) != {"corpus", "order", "min_count"} or not (isinstance(corpus, list) or corpus in SHIPPED):
            raise ValueError(
                f"A Katz prior is described by order, min_count and a corpus: {', '.join(SHIPPED)} or a list of "
                f"formulas. Got {str(dict(description))[:200]}."
            )
        return cls(**description)

    def cost(
        self,
        formula: str,
        variables: Sequence[str] | None = None,
        operators: str | Iterable[str | Operator] | None = None,
    ) -> float:
        """Return -log of a formula's prior probability, in nats.

        Args:
            variables: by default x, y, z, t, x0, x1, ... or, if it has none of those, every name but a0, a1, ...
            operators: for its cost in a search with these. By default, its cost in `fit`.
        """
        if not isinstance(formula, str):
            raise ValueError(f"A formula must be text, such as 'a0 + a1*x', got {type(formula).__name__}.")
        chosen = self._alphabet.operators if operators is None else resolve_operators(operators)
        given = [variables] if isinstance(variables, str) else variables
        tree, names = read_formula(formula, given or self._alphabet.variables or None, chosen)
        return self.within(Alphabet(names, chosen)).tree_cost(tree)

    def within(self, alphabet: Alphabet, constants: Iterable[str] = ()) -> "Katz":
        """With no operators, the symbols are the whole table. `constants` are the names of the user's own."""
        prior = copy(self)
        prior._alphabet, prior._constants, prior._models = alphabet, self._constants | set(constants), self._models
        return prior

    @property
    def model(self) -> "BackOff":
        """Return the NLTK language model over this prior's symbols."""
        if self._model is None:
            operators = self._alphabet.operators
            self._model = self._trained(operators or OPERATORS.values(), in_search=bool(operators))
        return self._model

    def _trained(self, operators: Iterable[Operator], in_search: bool) -> "BackOff":
        """Outside a search formulas are scored as typed, so there the corpus is counted as typed too."""
        symbols = tuple(dict.fromkeys(op.symbol for op in operators))
        if (symbols, in_search) not in self._models:
            from bayes_esr.scoring.backoff import BackOff

            trees = [in_operators(tree, frozenset(symbols)) if in_search else tree for tree in self._trees]
            self._models[symbols, in_search] = BackOff(trees, symbols, self.order, self.min_count)
        return self._models[symbols, in_search]

    @property
    def _variable_cost(self) -> float:
        return math.log(max(1, len(self._alphabet.variables)))

    def tree_cost(self, tree: Tree) -> float:
        """An operator that the search lacks, and its arguments, cost what they would outside a search."""
        parts, model = list(nodes(tree)), self.model
        costs = model.node_costs(tree)
        if None in costs:
            used = sorted({node.operator for node in parts if isinstance(node, Call)}, key=lambda op: op.name)
            outside = self._trained([*OPERATORS.values(), *used], in_search=False).node_costs(tree)
            costs = [theirs if ours is None else ours for ours, theirs in zip(costs, outside)]
        named = [node.name for node in parts if isinstance(node, Constant)]
        choices = self._variable_cost * sum(isinstance(node, Variable) for node in parts)
        choices += len(named) * math.log(len(self._constants.union(named)))
        return math.fsum(filter(None, costs)) + choices + integer_cost(tree)

    def estimate(self, library: Library, heads: np.ndarray) -> np.ndarray:
        """Return the cost of the cheapest member of each class, exact to single precision."""
        return least_in_class(library, self._cheapest_in(library).costs())[heads]

    def cheapest(self, library: Library, form: int) -> Tree:
        """Extract the cheapest of all the spellings of a form that fit within the library's complexity."""
        return self._cheapest_in(library).tree(form)

    def _cheapest_in(self, library: Library) -> "CheapestSpellings":
        if self._spellings is None or self._spellings.library is not library:
            from bayes_esr.scoring.katz_extraction import CheapestSpellings

            prior = self.within(library.alphabet)
            self._spellings = CheapestSpellings(library, prior.model, prior._variable_cost)
        return self._spellings
