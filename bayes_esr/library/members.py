"""Extracts trees from the e-graph: the forms of a class, and the spellings of a form."""

import math
from functools import cache
from itertools import product
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from bayes_esr.expressions import Operator, Tree
from bayes_esr.expressions.operators import MULTIPLY, PRODUCT_PRECEDENCE
from bayes_esr.expressions.tokens import PARAMETER
from bayes_esr.library.library import Library

_MOST_SPELLINGS = 48  # of one form, where their shapes matter


class _Spelling(NamedTuple):
    size: int
    reading_cost: int
    symbols: int
    codes: tuple[int, ...]  # postfix; few spellings are ever needed as trees


class Members:
    """Lists the spellings that could be a form's cheapest.

    With `by_shape` false, a cost depends only on a tree's size and its set of symbols, and the list holds
    the shortest tree for every set: it is exact. Otherwise it holds the shortest trees in all their orders.
    """

    def __init__(self, library: Library, by_shape: bool) -> None:
        self.library, self.by_shape = library, by_shape
        self._sizes = np.ascontiguousarray(library.forms["size"])
        self._derivations = _Index(library.outcomes, len(library.forms))
        self._forms = _Index(library.forms["head"], len(library.forms))
        self._known: dict[tuple[int, int], list[_Spelling]] = {}
        self._e_nodes = cache(self._list_e_nodes)

    def forms(self, head: int) -> list[int]:
        """Return the forms of a class, its representative first, less those with a redundant parameter."""
        ids = self._forms[head]
        return [head, *(int(i) for i in ids[self.library.forms["irredundant"][ids]] if i != head)]

    def spellings(self, form: int) -> list[Tree]:
        """Return the form's trees, the shortest and most readable first."""
        return [self.library.alphabet.tree(spelling.codes) for spelling in self._listed(form)]

    def cheapest(self, form: int) -> Tree:
        """Extract the first of the spellings with the least k log n, for k nodes and n symbols."""
        best = min(self._listed(form), key=lambda each: each.symbols.bit_count() ** each.size)
        return self.library.alphabet.tree(best.codes)

    def _listed(self, form: int) -> list[_Spelling]:
        size = int(self._sizes[form])
        # Under k log n a longer tree wins only with fewer symbols, and it needs an operator and its leaves.
        symbols = int(self.library.forms["symbols"][form]).bit_count()
        least = 3 if self.library.forms["parameters"][form] else 2
        max_size = size + 2 if self.by_shape else max(size, int(size * math.log(symbols) / math.log(least)))
        return self._spell(form, min(max_size, self.library.max_complexity))

    def _spell(self, form: int, max_size: int) -> list[_Spelling]:
        if (form, max_size) not in self._known:
            found: dict[object, _Spelling] = {}
            for spelling in sorted(self._derive(form, max_size), key=itemgetter(0, 1)):
                if self.by_shape:
                    found.setdefault(spelling.codes, spelling)
                elif all(kept.symbols & ~spelling.symbols for kept in found.values()):
                    found[spelling.symbols] = spelling
            self._known[form, max_size] = list(found.values())[:_MOST_SPELLINGS]
        return self._known[form, max_size]

    def _list_e_nodes(self, form: int) -> list[list[int]]:
        """Return the form's e-nodes as code, left form, right form and least size, shortest first."""
        codes, lefts, rights = self.library.unpack(self.library.keys[self._derivations[form]])
        least = 1 + self._sizes[lefts] + (self.library.alphabet.arities[codes] == 2) * self._sizes[rights]
        return sorted(np.array([codes, lefts, rights, least]).T.tolist(), key=lambda e_node: e_node[3])

    def _derive(self, form: int, max_size: int) -> list[_Spelling]:
        library, alphabet = self.library, self.library.alphabet
        if self._sizes[form] == 1:
            code = int(library.forms["code"][form])
            return [_Spelling(1, 0, 1 << code, (code,))]
        found = []
        for code, left, right, least in self._e_nodes(form):
            extra = max_size - least
            if extra < 0:
                break
            op = alphabet.operator(code)
            choices = [self._spell(arg, int(self._sizes[arg]) + extra) for arg in (left, right)[: op.arity]]
            for args in product(*choices):
                size = 1 + args[0].size + (args[1].size if op.arity == 2 else 0)
                if size <= max_size:
                    symbols = 1 << code | args[0].symbols | args[-1].symbols
                    found.append(_join(op, code, args, size, symbols))
                    if op.commutative:
                        found.append(_join(op, code, args[::-1], size, symbols))
        return found


def _join(op: Operator, code: int, args: tuple[_Spelling, ...], size: int, symbols: int) -> _Spelling:
    first, last = args[0], args[-1]
    reading_cost = 4 * op.reading_cost + first.reading_cost
    if op.arity == 1:
        return _Spelling(size, reading_cost, symbols, (*first.codes, code))
    if op.precedence <= PRODUCT_PRECEDENCE:
        # a0*x*x reads better than a0*(x*x) or x*a0*x
        reading_cost += 2 * (last.codes[-1] == code)
        reading_cost += op.commutative and last.codes[-1] == PARAMETER
        reading_cost += op is MULTIPLY and first.codes[-1] != PARAMETER and first.size < last.size
    return _Spelling(size, reading_cost + last.reading_cost, symbols, (*first.codes, *last.codes, code))


class _Index:
    """Lists the positions at which an array holds each value."""

    def __init__(self, values: np.ndarray, count: int) -> None:
        self._order = np.argsort(values, kind="stable").astype(np.int32)
        self._starts = np.concatenate([[0], np.cumsum(np.bincount(values, minlength=count))])

    def __getitem__(self, value: int) -> np.ndarray:
        return self._order[self._starts[value] : self._starts[value + 1]]
