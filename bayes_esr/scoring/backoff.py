"""Katz's back-off model over the nodes of trees, as an NLTK language model.

A node's *line* is its nearest ancestors, the parent last. It is the whole context of a first child. A second
child's context also holds its sibling, just before the parent, so backing off drops the distant ancestors,
then the sibling, then the parent.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from nltk.lm import Vocabulary
from nltk.lm.api import LanguageModel

from bayes_esr.expressions import Call, Tree, Variable

ROOT, VARIABLE, NUMBER = "<root>", "<variable>", "<number>"
Line = tuple[str, ...]
_LEAST_DISCOUNT, _MOST_DISCOUNT = 0.1, 0.9  # of a count of 1


def symbol_of(tree: Tree) -> str:
    return tree.operator.symbol if isinstance(tree, Call) else VARIABLE if isinstance(tree, Variable) else NUMBER


def context_of(line: Line, sibling: str | None) -> Line:
    return line if sibling is None or not line else (*line[:-1], _after(sibling), _second(line[-1]))


def _after(sibling: str) -> str:
    return f"after {sibling}"


def _second(parent: str) -> str:
    return f"second of {parent}"


class BackOff(LanguageModel):
    """P(symbol | context) = r*/N for a symbol seen r > `min_count` times among the context's N.

    The other symbols share what is left, in proportion to the next shorter context, and at last equally.
    """

    def __init__(self, trees: Iterable[Tree], operators: Sequence[str], order: int, min_count: int) -> None:
        self.symbols = (NUMBER, VARIABLE, *operators)
        marks = [ROOT, *map(_after, self.symbols), *map(_second, operators)]
        super().__init__(order, Vocabulary([*self.symbols, *marks]))
        self.min_count = min_count
        self._known = frozenset(self.vocab)
        self._lines: set[Line] = {()}
        # No padding is counted as a word: it would take a share of the unigrams.
        self.counts.update(self._ngrams(tree, self._cut((ROOT,)), None) for tree in trees)
        self._discounted = {1: _discounting(self.counts.unigrams.values())}
        for length in range(2, max(map(len, self._lines)) + 3):
            pooled = [count for seen in self.counts[length].values() for count in seen.values()]
            self._discounted[length] = _discounting(pooled)
        self._distributions: dict[Line, np.ndarray] = {}
        self._costs: dict[tuple[Line, str | None], dict[str, float]] = {}
        self._below: dict[tuple[Line, str], Line] = {}
        self.root = self.below((), ROOT)

    def _cut(self, line: Line) -> Line:
        return line[max(0, len(line) + 1 - self.order) :]

    def _ngrams(self, tree: Tree, line: Line, sibling: str | None) -> Iterator[Line]:
        """Yield the n-grams of every length that end at a node of the tree, less any with a foreign operator."""
        symbol = symbol_of(tree)
        self._lines.update(self._endings(line))
        yield from self._endings((*context_of(line, sibling), symbol))
        if isinstance(tree, Call):
            for arg, before in zip(tree.args, (None, symbol_of(tree.args[0]))):
                yield from self._ngrams(arg, self._cut((*line, symbol)), before)

    def _endings(self, words: Line) -> Iterator[Line]:
        for start in reversed(range(len(words))):
            if words[start] not in self._known:
                return
            yield words[start:]

    def below(self, line: Line, symbol: str) -> Line:
        """Return the line of a node's children, cut to what the corpus holds: more would change no probability."""
        if (line, symbol) not in self._below:
            longer = self._cut((*line, symbol))
            endings = (longer[start:] for start in range(len(longer) + 1))
            self._below[line, symbol] = next(ending for ending in endings if ending in self._lines)
        return self._below[line, symbol]

    def costs(self, line: Line, sibling: str | None = None) -> dict[str, float]:
        """Return -log P of each symbol, in the order of `symbols`."""
        if (line, sibling) not in self._costs:
            costs = -np.log(self.distribution(context_of(line, sibling)))
            self._costs[line, sibling] = dict(zip(self.symbols, costs.tolist()))
        return self._costs[line, sibling]

    def node_costs(self, tree: Tree) -> list[float | None]:
        """Return -log P of each node from the top down, with None for a foreign operator and its arguments."""
        found: list[float | None] = []
        pending: list[tuple[Tree, Line, str | None, bool]] = [(tree, self.root, None, True)]
        for node, line, sibling, known_parent in pending:
            symbol = symbol_of(node)
            found.append(self.costs(line, sibling).get(symbol) if known_parent else None)
            if isinstance(node, Call):
                below, known = self.below(line, symbol), symbol in self._known
                pending.append((node.args[0], below, None, known))
                if len(node.args) == 2:
                    pending.append((node.args[1], below, symbol_of(node.args[0]), known))
        return found

    def unmasked_score(self, word: str, context: Line | None = None) -> float:
        return float(self.distribution(context or ())[self.symbols.index(word)]) if word in self.symbols else 0.0

    def distribution(self, context: Line) -> np.ndarray:
        """Return the probability of each of `symbols`."""
        if context not in self._distributions:
            shorter = self.distribution(context[1:]) if context else np.full(len(self.symbols), 1 / len(self.symbols))
            seen = self.context_counts(context)
            counts = np.array([seen[symbol] for symbol in self.symbols])
            kept, probabilities = counts > self.min_count, shorter.copy()
            if kept.any():
                probabilities[kept] = self._discounted[len(context) + 1](counts[kept]) / counts.sum()
                probabilities[~kept] = (1 - probabilities[kept].sum()) * shorter[~kept] / shorter[~kept].sum()
            # Where every symbol was seen, the discount has no taker and goes back to them.
            self._distributions[context] = probabilities / probabilities.sum()
        return self._distributions[context]


def _discounting(counts: Iterable[int]) -> Callable[[np.ndarray], np.ndarray]:
    """Return the map from a count r to r* < r, given the counts of all n-grams of one length.

    Good and Turing's r* is (r + 1) N(r + 1)/N(r), where N(r) n-grams were seen r times. A small corpus has gaps
    in N, so it is smoothed to a power r^b (Gale & Sampson 1995), which gives r* = r (1 + 1/r)^(b + 1). Where that
    would discount next to nothing or nearly everything, r* = r - N(1)/(N(1) + 2 N(2)) (Ney, Essen & Kneser 1994).
    """
    tally = Counter(counts)
    if len(tally) > 2:
        r, number = np.array(sorted(tally.items()), float).T
        spacing = (np.append(r[1:], 2 * r[-1] - r[-2]) - np.append(0, r[:-1])) / 2
        power = np.polyfit(np.log(r), np.log(number / spacing), 1)[0] + 1
        if math.log2(1 - _MOST_DISCOUNT) < power < math.log2(1 - _LEAST_DISCOUNT):
            return lambda count: count * (1 + 1 / count) ** power
    discount = tally[1] / (tally[1] + 2 * tally[2]) if tally[1] and tally[2] else 0.5
    return lambda count: count - np.clip(discount, _LEAST_DISCOUNT, _MOST_DISCOUNT)
