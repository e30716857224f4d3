"""The library is an e-graph, stored as arrays: it holds every tree up to a complexity without listing them.

An *e-class* is a set of equivalent trees. An *e-node* is an operator whose arguments are e-classes, and so stands for
every tree that can be made by choosing a tree from each. There are two levels of equivalence.

1. A *form* is an e-class of trees that draw the same curve once their parameters are permuted, negated or inverted,
   such as a*x, x*a and x/a. A numerical fingerprint decides this (fingerprint.py). A fit moves exactly between them.
2. A *class* is a coarser e-class: a set of forms that describe one family of curves in different parameters, such as
   a*(x + b) and a*x + b. Identities and congruence closure decide this (identities.py).

A search fits one *representative* of each class, called its head: the form with the fewest nodes, then the fewest
parameters, then the least reading cost. *Extraction* then picks from a class the tree that a prior finds cheapest
(members.py, and scoring/katz_extraction.py).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayes_esr.expressions import Alphabet, Call, Domain, Parameter, Tree, Variable, nodes, parameter_names
from bayes_esr.expressions.tokens import PAD
from bayes_esr.library.fingerprint import Probe

MOST_PARAMETERS = 8  # a ninth needs 17 nodes
ABSENT = -1
LONE_PARAMETER = 0  # the form `a0`; the variables follow it
_ID_BITS = 28

FORM = np.dtype(
    [
        ("code", np.int8),  # with left and right, its shortest e-node of least reading cost
        ("left", np.int32),
        ("right", np.int32),
        ("size", np.int8),
        ("parameters", np.int8),
        ("symbols", np.int64),  # a bit for each code, in a spelling that uses few
        ("reading_cost", np.int16),  # the sum of `Operator.reading_cost` over its operators
        ("digest", np.uint64),  # its fingerprint
        ("reliable", bool),  # equal fingerprints prove equivalence only between reliable forms
        ("constant", bool),  # the same at every point, whatever its parameters
        ("positive", bool),  # it has no parameters, and is positive at every probe point
        ("has_log_parameter", bool),  # it is built on a multiple of a parameter's logarithm
        ("irredundant", bool),  # false if its class has a form as short with fewer parameters
        ("head", np.int32),  # the representative of its class
    ]
)


@dataclass
class Library:
    """The e-graph of every function up to a complexity.

    Attributes:
        forms: of dtype FORM, shortest first.
        keys: each e-node's operator and argument forms, packed by `key`, and sorted.
        outcomes: the form to which each e-node belongs.
    """

    alphabet: Alphabet
    domain: Domain
    max_complexity: int
    forms: np.ndarray
    keys: np.ndarray
    outcomes: np.ndarray

    @cached_property
    def probe(self) -> Probe:
        return Probe(self.domain)

    def classes(self, max_parameters: int | None = None) -> np.ndarray:
        """Return the representative of every class."""
        heads = np.flatnonzero(self.forms["head"] == np.arange(len(self.forms)))
        return heads if max_parameters is None else heads[self.forms["parameters"][heads] <= max_parameters]

    def codes(self, ids: np.ndarray) -> np.ndarray:
        """Return the shortest and most readable spelling of each form, as rows of postfix codes."""
        codes = np.full((len(ids), self.max_complexity), PAD, np.int8)
        code, left, right, size = (self.forms[name] for name in ("code", "left", "right", "size"))
        rows, ends = np.arange(len(ids)), size[ids].astype(int) - 1
        while len(ids):
            codes[rows, ends] = code[ids]
            arity = self.alphabet.arities[code[ids]]
            one, two = arity >= 1, arity == 2
            left_ends = ends - 1 - np.where(two, size[right[ids]], 0)
            rows = np.concatenate([rows[one], rows[two]])
            ends = np.concatenate([left_ends[one], ends[two] - 1])
            ids = np.concatenate([left[ids[one]], right[ids[two]]])
        return codes

    def key(self, code: np.ndarray | int, left: np.ndarray, right: np.ndarray | int = 0) -> np.ndarray:
        """Pack each e-node into one integer. The arguments of a commutative operator are put in order."""
        commutes = [False] * self.alphabet.first_operator + [op.commutative for op in self.alphabet.operators]
        swap = np.array(commutes)[code] & (left > right)
        left, right = np.where(swap, right, left).astype(np.int64), np.where(swap, left, right)
        return (np.asarray(code, np.int64) << 2 * _ID_BITS) | (left << _ID_BITS) | right

    @staticmethod
    def unpack(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the codes, left forms and right forms of packed e-nodes."""
        mask = 2**_ID_BITS - 1
        return keys >> 2 * _ID_BITS, (keys >> _ID_BITS) & mask, keys & mask

    def derive(self, tree: Tree, bindings: Mapping[str, np.ndarray]) -> np.ndarray:
        """Look up a pattern whose variables stand for arrays of forms. Return its forms, with ABSENT for none."""
        if isinstance(tree, Variable):
            return bindings[tree.name]
        if isinstance(tree, Parameter):
            return np.array([LONE_PARAMETER])
        if not isinstance(tree, Call):
            return np.array([ABSENT])
        return self._apply(tree, [self.derive(arg, bindings) for arg in tree.args])

    def _apply(self, call: Call, args: list[np.ndarray]) -> np.ndarray:
        if call.operator not in self.alphabet.operators or not len(self.keys):
            return np.array([ABSENT])
        kept = [np.where(self.forms["irredundant"][arg], arg, self.forms["head"][arg]) for arg in args]
        keys = self.key(self.alphabet.codes[call.operator.name], *kept)
        place = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        found = (self.keys[place] == keys) & (args[0] != ABSENT) & (args[-1] != ABSENT)
        return np.where(found, self.outcomes[place], ABSENT)

    def classify(self, tree: Tree) -> int | None:
        """Return the representative of the class that holds `tree`, however it is spelled, or None."""
        form = self._form(tree)
        return None if form == ABSENT else int(self.forms["head"][form])

    def _form(self, tree: Tree) -> int:
        if isinstance(tree, Variable):
            return LONE_PARAMETER + 1 + self.alphabet.variables.index(tree.name)
        if isinstance(tree, Parameter):
            return LONE_PARAMETER
        count = len(parameter_names(tree))
        if isinstance(tree, Call) and count == sum(isinstance(node, Parameter) for node in nodes(tree)):
            form = int(self._apply(tree, [np.array([self._form(arg)]) for arg in tree.args])[0])
            if form != ABSENT:
                return form
        if count > MOST_PARAMETERS:
            return ABSENT
        digest, reliable = self.probe.digest(self.probe.values(tree))
        matches = np.flatnonzero((self.forms["digest"] == digest[0]) & self.forms["reliable"])
        return int(matches[0]) if reliable[0] and len(matches) else ABSENT
