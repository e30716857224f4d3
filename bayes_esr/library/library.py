"""The library as arrays: forms, the ways each is derived from shorter ones, and their classes."""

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
        ("code", np.int8),  # with left and right, the plainest derivation
        ("left", np.int32),
        ("right", np.int32),
        ("size", np.int8),
        ("parameters", np.int8),
        ("symbols", np.int64),  # a bit for each code, in a spelling that uses few
        ("awkwardness", np.int16),
        ("digest", np.uint64),
        ("tame", bool),
        ("constant", bool),  # the same at every point, whatever its parameters
        ("positive", bool),
        ("logged", bool),  # it is built on a multiple of a parameter's logarithm
        ("needed", bool),  # false if its class has a form as short with fewer parameters
        ("head", np.int32),  # the form that stands for its class
    ]
)


@dataclass
class Library:
    """Every function up to a complexity.

    A *form* is all the trees that share a fingerprint. A *class* is all the forms that describe one family
    of curves, such as a*(x + b) and a*x + b; it is named by its *head*, the shortest of them.

    Attributes:
        forms: of dtype FORM, shortest first.
        keys: each derivation's operator and argument forms, packed by `key`, and sorted.
        outcomes: the form that each derivation gives.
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
        """The head of every class."""
        heads = np.flatnonzero(self.forms["head"] == np.arange(len(self.forms)))
        return heads if max_parameters is None else heads[self.forms["parameters"][heads] <= max_parameters]

    def codes(self, ids: np.ndarray) -> np.ndarray:
        """The plainest spelling of each form, as rows of postfix codes."""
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
        """One integer for a derivation. The arguments of a commutative operator are put in order."""
        commutes = [False] * self.alphabet.first_operator + [op.commutative for op in self.alphabet.operators]
        swap = np.array(commutes)[code] & (left > right)
        left, right = np.where(swap, right, left).astype(np.int64), np.where(swap, left, right)
        return (np.asarray(code, np.int64) << 2 * _ID_BITS) | (left << _ID_BITS) | right

    @staticmethod
    def unpack(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The codes, left forms and right forms of derivations."""
        mask = 2**_ID_BITS - 1
        return keys >> 2 * _ID_BITS, (keys >> _ID_BITS) & mask, keys & mask

    def derive(self, tree: Tree, bindings: Mapping[str, np.ndarray]) -> np.ndarray:
        """The forms of a pattern whose variables stand for arrays of forms; ABSENT where there is none."""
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
        needed = [np.where(self.forms["needed"][arg], arg, self.forms["head"][arg]) for arg in args]
        keys = self.key(self.alphabet.codes[call.operator.name], *needed)
        place = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        found = (self.keys[place] == keys) & (args[0] != ABSENT) & (args[-1] != ABSENT)
        return np.where(found, self.outcomes[place], ABSENT)

    def classify(self, tree: Tree) -> int | None:
        """The head of the class that holds `tree`, however it is spelled; None if there is none."""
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
        digest, tame = self.probe.digest(self.probe.values(tree))
        matches = np.flatnonzero((self.forms["digest"] == digest[0]) & self.forms["tame"])
        return int(matches[0]) if tame[0] and len(matches) else ABSENT
