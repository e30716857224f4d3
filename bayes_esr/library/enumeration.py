"""Builds the e-graph bottom-up. The e-nodes of each complexity apply the operators to the forms below it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayes_esr.expressions import Alphabet, Domain, Operator
from bayes_esr.expressions.tokens import FIRST_VARIABLE, PARAMETER
from bayes_esr.library.identities import join_classes
from bayes_esr.library.library import FORM, MOST_PARAMETERS, Library
from bayes_esr.machine import parallel_map

_BLOCK = 2**16  # values handled at once: small enough to stay in the processor's cache
_KEPT_BYTES = 2**28  # of probe values; those of longer forms are recomputed from their arguments

_TRAITS = ("digest", "reliable", "constant", "positive", "has_log_parameter")
_CANDIDATE = np.dtype([("key", np.int64), *((name, FORM[name]) for name in _TRAITS)])


def enumerate_levels(operators: tuple[Operator, ...], domain: Domain) -> Iterator[Library]:
    """Yield the libraries of complexity 1, 2, 3 and so on. A form keeps its index from one to the next."""
    builder = _Builder(Alphabet(domain.names, operators), domain)
    while True:
        yield builder.library
        builder.grow()


class _Builder:
    def __init__(self, alphabet: Alphabet, domain: Domain) -> None:
        forms = np.zeros(1 + len(domain.names), FORM)
        forms["code"] = [PARAMETER, *range(FIRST_VARIABLE, alphabet.first_operator)]
        forms["symbols"] = 1 << forms["code"].astype(np.int64)
        forms["size"], forms["irredundant"], forms["head"] = 1, True, np.arange(len(forms))
        forms["parameters"][0] = 1
        self.library = Library(alphabet, domain, 1, forms, np.empty(0, np.int64), np.empty(0, np.int32))
        self.probe = self.library.probe
        # The values of form i are kept[its parameter count][place[i]], for the forms that place covers.
        self.kept = {0: np.stack(list(self.probe.variables.values()))[:, None], 1: self.probe.parameter[None]}
        self.place = np.array([0, *range(len(domain.names))])
        for ids in (slice(1), slice(1, None)):
            values = self._values(np.arange(len(forms))[ids])
            forms["digest"][ids], forms["reliable"][ids] = self.probe.digest(values)
            forms["positive"][ids] = (values > 0).all(axis=(1, 2))
        forms["constant"][0] = True

    def grow(self) -> None:
        """Add the forms of the next complexity."""
        self._keep_values()
        size = self.library.max_complexity + 1
        blocks = parallel_map(lambda task: self._candidates(*task), self._tasks(size))
        candidates = np.concatenate([np.empty(0, _CANDIDATE), *blocks])
        del blocks
        self._add(candidates[np.unique(candidates["key"], return_index=True)[1]], size)
        join_classes(self.library)

    def _groups(self, size: int) -> list[tuple[int, np.ndarray]]:
        """Return the forms of one size that others are built on, by their number of parameters."""
        forms = self.library.forms
        ids = np.flatnonzero((forms["size"] == size) & forms["irredundant"])
        counts = forms["parameters"][ids]
        return [(int(count), ids[counts == count]) for count in np.unique(counts)]

    def _tasks(self, size: int) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """Yield blocks of long arguments, each with the short ones to combine it with, or None for unary operators."""
        points = self.probe.parameter.shape[1]
        for short in range((size - 1) // 2 + 1):
            partners = self._groups(short) if short else [(0, None)]
            for count, ids in self._groups(size - 1 - short):
                for other_count, others in partners:
                    if count + other_count <= MOST_PARAMETERS:
                        each = 4 ** (count + other_count) * points * (1 if others is None else len(others))
                        step = max(1, 16 * _BLOCK // each)
                        yield from ((ids[start : start + step], others) for start in range(0, len(ids), step))

    def _candidates(self, ids: np.ndarray, others: np.ndarray | None) -> np.ndarray:
        """Apply every operator to every form of `ids`, or to every pair of those and `others`."""
        values = self._values(ids)
        partners = None if others is None else self._values(others)
        width = 1 if others is None else len(others)
        step = max(1, _BLOCK // (values[0].size * (1 if partners is None else partners.shape[1])))
        found = [np.empty(0, _CANDIDATE)]
        for start in range(0, len(ids) * width, step):
            i, j = np.divmod(np.arange(start, min(start + step, len(ids) * width)), width)
            if others is None or partners is None:
                found.extend(self._apply_all([ids[i]], [values[i]]))
            else:
                found.extend(self._apply_all([ids[i], others[j]], _paired(values[i], partners[j])))
        return np.concatenate(found)

    def _apply_all(self, ids: list[np.ndarray], args: list[np.ndarray]) -> Iterator[np.ndarray]:
        alphabet, forms = self.library.alphabet, self.library.forms
        from_reliable = np.all([forms["reliable"][i] for i in ids], axis=0)
        from_constants = np.all([forms["constant"][i] for i in ids], axis=0)
        from_log_parameter = np.any([forms["has_log_parameter"][i] for i in ids], axis=0)
        from_zero = np.any([~arg[:, 0].any(axis=1) & forms["constant"][i] for i, arg in zip(ids, args)], axis=0)
        for op in alphabet.operators:
            if op.arity != len(ids):
                continue
            for order in (1, -1) if op.arity == 2 and not op.commutative else (1,):
                values = self.probe.apply(op, *args[::order])
                block = np.zeros(len(values), _CANDIDATE)
                block["key"] = self.library.key(alphabet.codes[op.name], *ids[::order])
                block["digest"], block["reliable"] = self.probe.digest(values)
                block["has_log_parameter"] = from_log_parameter | self.probe.is_log_of_parameter(values)
                block["reliable"] &= from_reliable & ~(block["has_log_parameter"] & (values.shape[1] > 4))
                block["constant"] = from_constants
                if values.shape[1] == 1:
                    flat = values[:, 0]
                    with np.errstate(invalid="ignore"):
                        level = (np.abs(flat - flat[:, :1]) <= 1e-13 * np.abs(flat[:, :1])).all(axis=1)
                    block["constant"] |= level & block["reliable"]
                    block["positive"] = (flat > 0).all(axis=1)
                undefined = from_zero.copy()  # such as 1/(x - x)
                undefined[from_zero] = ~np.isfinite(values[from_zero]).any(axis=(1, 2))
                yield block[~undefined]

    def _add(self, candidates: np.ndarray, size: int) -> None:
        """Record each candidate as an e-node of the form that has its fingerprint, or else of a new one."""
        library, old = self.library, self.library.forms
        known = np.flatnonzero(old["reliable"])
        known = known[np.argsort(old["digest"][known])]
        match = known[np.searchsorted(old["digest"][known], candidates["digest"]).clip(max=len(known) - 1)]
        outcomes = match.astype(np.int32)
        novel = np.flatnonzero(~candidates["reliable"] | (old["digest"][match] != candidates["digest"]))

        forms = self._describe(candidates[novel], size)
        identity = np.where(forms["reliable"], forms["digest"], np.arange(len(forms), dtype=np.uint64))
        group = np.unique(identity, return_inverse=True)[1]
        most_readable = _first_by(group, forms["reading_cost"])
        new = forms[most_readable]
        new["symbols"] = forms["symbols"][_first_by(group, np.bitwise_count(forms["symbols"]))]
        order = np.argsort(most_readable)  # by e-node, so that the order does not hang on rounding
        outcomes[novel] = len(old) + np.argsort(order)[group]
        new = new[order]
        new["head"] = len(old) + np.arange(len(new))

        keys = np.concatenate([library.keys, candidates["key"]])
        order = np.argsort(keys, kind="stable")
        self.library = replace(
            library,
            max_complexity=size,
            forms=np.concatenate([old, new]),
            keys=keys[order],
            outcomes=np.concatenate([library.outcomes, outcomes])[order],
        )

    def _describe(self, candidates: np.ndarray, size: int) -> np.ndarray:
        """Describe each candidate as if it were a form of its own."""
        alphabet, old = self.library.alphabet, self.library.forms
        code, left, right = self.library.unpack(candidates["key"])
        binary = alphabet.arities[code] == 2
        forms = np.zeros(len(candidates), FORM)
        for name in _TRAITS:
            forms[name] = candidates[name]
        forms["code"], forms["left"], forms["right"], forms["size"], forms["irredundant"] = (
            code,
            left,
            right,
            size,
            True,
        )
        forms["parameters"] = old["parameters"][left] + binary * old["parameters"][right]
        forms["symbols"] = 1 << code | old["symbols"][left] | binary * old["symbols"][right]
        own = np.array([op.reading_cost for op in alphabet.operators])
        inherited = old["reading_cost"][left] + binary * old["reading_cost"][right]
        forms["reading_cost"] = own[code - alphabet.first_operator] + inherited
        return forms

    def _values(self, ids: np.ndarray) -> np.ndarray:
        """Return the values at the probe points of forms that have equally many parameters."""
        forms = self.library.forms
        count = int(forms["parameters"][ids[0]])
        values = np.empty((len(ids), 4**count, self.probe.parameter.shape[1]))
        is_kept = ids < len(self.place)
        if is_kept.any():
            values[is_kept] = self.kept[count][self.place[ids[is_kept]]]
        rest = np.flatnonzero(~is_kept)
        rows = forms[ids[rest]]
        kinds = rows["code"].astype(int) * (MOST_PARAMETERS + 1) + forms["parameters"][rows["left"]]
        for kind in np.unique(kinds):
            alike = rows[kinds == kind]
            op = self.library.alphabet.operator(alike["code"][0])
            args = [self._values(alike[side]) for side in ("left", "right")[: op.arity]]
            values[rest[kinds == kind]] = self.probe.apply(op, *(args if op.arity == 1 else _paired(*args)))
        return values

    def _keep_values(self) -> None:
        """Keep the values of the newest forms, while those of all before them are kept and they fit in memory."""
        forms = self.library.forms
        size = self.library.max_complexity
        groups = self._groups(size)
        wanted = sum(len(ids) * 4**count for count, ids in groups) * self.probe.parameter[0].nbytes
        if size == 1 or len(self.place) < np.searchsorted(forms["size"], size) or wanted > _KEPT_BYTES:
            return
        place = np.resize(self.place, len(forms))
        for count, ids in groups:
            values = self._values(ids)
            before = self.kept.get(count, values[:0])
            place[ids] = len(before) + np.arange(len(ids))
            self.kept[count] = np.concatenate([before, values])
        self.place = place


def _paired(left: np.ndarray, right: np.ndarray) -> list[np.ndarray]:
    """Return both arguments' values under every combination of their parameters' values."""
    return [np.repeat(left, right.shape[1], axis=1), np.tile(right, (1, left.shape[1], 1))]


def _first_by(group: np.ndarray, merit: np.ndarray) -> np.ndarray:
    """Return for each group 0, 1, ... the index of its member of least `merit`."""
    order = np.lexsort((merit, group))
    return order[np.flatnonzero(np.diff(group[order], prepend=-1))]
