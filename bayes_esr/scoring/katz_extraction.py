"""Extracts from the library's e-graph the cheapest spelling of every form under a back-off model.

What lies below a node depends on the rest of its tree only through the node's symbol and its line of ancestors.
So dynamic programming over the e-nodes, with one table for each line and each budget of nodes, serves every form at
once, and the result is exact.
"""

from typing import NamedTuple

import numpy as np

from bayes_esr.expressions import Call, Tree, number_parameters
from bayes_esr.expressions.tokens import PARAMETER
from bayes_esr.library import Library
from bayes_esr.scoring.backoff import NUMBER, VARIABLE, BackOff, Line


class _Table(NamedTuple):
    """Holds, by form and by the symbol at its top, the least cost of all that lies below, and how it is reached."""

    cost: np.ndarray
    share: np.ndarray  # the nodes that the first argument may spend
    derivation: np.ndarray  # its place in `_derivations` for that share


class CheapestSpellings:
    def __init__(self, library: Library, model: BackOff, variable_cost: float) -> None:
        self.library, self.model, self._variable_cost = library, model, variable_cost
        self._sizes = np.ascontiguousarray(library.forms["size"])
        self._operators = {model.symbols.index(op.symbol): op for op in library.alphabet.operators}
        self._all = {column: self._all_derivations(column) for column in self._operators}
        self._selected: dict[tuple[int, int, int], np.ndarray] = {}
        self._tables: dict[tuple[Line, int], _Table] = {}
        self._seconds: dict[tuple[Line, int], np.ndarray] = {}
        self._prices: dict[Line, tuple[np.ndarray, np.ndarray]] = {}
        self._trees: dict[tuple[Line, int, int, int], Tree] = {}

    def costs(self) -> np.ndarray:
        """Return the cost of each form's cheapest spelling within the library's complexity."""
        return self._as_first(self.model.root, self.library.max_complexity).min(axis=1).astype(float)

    def tree(self, form: int) -> Tree:
        line, budget = self.model.root, self.library.max_complexity
        column = np.argmin(self._table(line, budget).cost[form] + self._price(line)[0])
        return number_parameters(self._tree(line, budget, form, int(column)))

    def _all_derivations(self, column: int) -> np.ndarray:
        """Return an operator's e-nodes as three rows: the forms that it gives, its first arguments and its second."""
        library, op = self.library, self._operators[column]
        code, zero = library.alphabet.codes[op.name], np.zeros(1, np.int64)
        start = np.searchsorted(library.keys, library.key(code, zero))[0]
        codes, left, right = library.unpack(library.keys[start:])
        rows = np.array([library.outcomes[start:], left, right], np.int32)[:, codes == code]
        return np.hstack([rows, rows[[0, 2, 1]]]) if op.commutative else rows

    def _derivations(self, column: int, budget: int, share: int) -> np.ndarray:
        """Return the e-nodes that fit in `budget` nodes when the first argument may have `share` of them."""
        if (column, budget, share) not in self._selected:
            rows = self._all[column] if budget == self.library.max_complexity else self._wider(column, budget, share)
            fits = self._sizes[rows[1]] <= share
            if self._operators[column].arity == 2:
                fits &= self._sizes[rows[2]] < budget - share
            self._selected[column, budget, share] = rows[:, fits]
        return self._selected[column, budget, share]

    def _wider(self, column: int, budget: int, share: int) -> np.ndarray:
        return self._derivations(column, budget + 1, share + (self._operators[column].arity == 1))

    def _price(self, line: Line) -> tuple[np.ndarray, np.ndarray]:
        """Return the cost of each symbol as a first child, and as a second child after each sibling."""
        if line not in self._prices:
            rows = [list(self.model.costs(line, sibling).values()) for sibling in (None, *self.model.symbols)]
            self._prices[line] = np.array(rows[0], np.float32), np.array(rows[1:], np.float32)
        return self._prices[line]

    def _as_first(self, line: Line, budget: int) -> np.ndarray:
        """Return the cost of each form as a first child, by its own symbol."""
        return self._table(line, budget).cost + self._price(line)[0]

    def _as_second(self, line: Line, budget: int) -> np.ndarray:
        """Return the cost of each form as a second child, by its sibling's symbol."""
        if (line, budget) not in self._seconds:
            cost = self._table(line, budget).cost
            self._seconds[line, budget] = np.stack([(cost + row).min(axis=1) for row in self._price(line)[1]], axis=1)
        return self._seconds[line, budget]

    def _table(self, line: Line, budget: int) -> _Table:
        # Of its own ancestors, a node's children see only as many as leave a place for the node.
        line = line[max(0, len(line) + 2 - self.model.order) :]
        if (line, budget) not in self._tables:
            symbols, leaves = self.model.symbols, np.searchsorted(self._sizes, 1, "right")
            shape = int(np.searchsorted(self._sizes, budget, "right")), len(symbols)
            table = _Table(np.full(shape, np.inf, np.float32), np.zeros(shape, np.int8), np.zeros(shape, np.int32))
            is_parameter = self.library.forms["code"][:leaves] == PARAMETER
            table.cost[:leaves][is_parameter, symbols.index(NUMBER)] = 0
            table.cost[:leaves][~is_parameter, symbols.index(VARIABLE)] = self._variable_cost
            for column, op in self._operators.items():
                for share in range(1, budget - 1) if op.arity == 2 else range(max(1, budget - 1), budget):
                    self._improve(table, self.model.below(line, op.symbol), budget, column, share)
            self._tables[line, budget] = table
        return self._tables[line, budget]

    def _improve(self, table: _Table, below: Line, budget: int, column: int, share: int) -> None:
        outcome, left, right = self._derivations(column, budget, share)
        costs = self._as_first(below, share)[left]
        if self._operators[column].arity == 2:
            costs += self._as_second(below, budget - 1 - share)[right]
        costs = costs.min(axis=1)
        np.minimum.at(table.cost[:, column], outcome, costs)
        won = np.flatnonzero(costs == table.cost[outcome, column])
        table.share[outcome[won], column], table.derivation[outcome[won], column] = share, won

    def _tree(self, line: Line, budget: int, form: int, column: int) -> Tree:
        if column not in self._operators:
            return self.library.alphabet.tree([self.library.forms["code"][form]])
        if (line, budget, form, column) not in self._trees:
            op, table = self._operators[column], self._table(line, budget)
            below, share = self.model.below(line, op.symbol), int(table.share[form, column])
            _, left, right = self._derivations(column, budget, share)[:, table.derivation[form, column]].tolist()
            first, second = self._price(below)
            costs, places = self._table(below, share).cost[left] + first, [(share, left)]
            if op.arity == 2:
                costs = costs[:, None] + second + self._table(below, budget - 1 - share).cost[right]
                places.append((budget - 1 - share, right))
            columns = np.unravel_index(np.argmin(costs), costs.shape)
            args = tuple(self._tree(below, *place, int(each)) for place, each in zip(places, columns))
            self._trees[line, budget, form, column] = Call(op, args)
        return self._trees[line, budget, form, column]
