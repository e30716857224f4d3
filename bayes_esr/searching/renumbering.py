"""Fits a saved table to today's library, which may number, spell and merge its classes differently.

A table's heads are only a shortcut: its trees say which class each row is.
"""

from dataclasses import replace

import numpy as np

from bayes_esr.expressions import Call, Variable
from bayes_esr.expressions.tokens import PAD
from bayes_esr.fitting import Fits, Fitter
from bayes_esr.fitting.schedule import Schedule
from bayes_esr.library import Library
from bayes_esr.library.library import ABSENT
from bayes_esr.progress import Progress
from bayes_esr.searching.ranking import Ranking, Screened
from bayes_esr.searching.screening import Screening, screen


def renumbered(ranking: Ranking, library: Library) -> Ranking:
    """Return the same rows in the same order, under the library's heads.

    A row whose class is gone, or was merged into that of a better row, gets a negative head of its own.
    """
    screened = ranking.screened
    stale = ~_is_current(screened, library)
    if not stale.any():
        return ranking
    heads = screened.heads.astype(np.int64)
    heads[stale] = _classify(screened.alphabet.translate(screened.codes[stale], library.alphabet), library)
    leader = [ranking.row_of_class.get(head, len(ranking.leaders)) for head in screened.heads.tolist()]
    order = np.lexsort((screened.score, np.array(leader)))
    stands = np.zeros(len(heads), bool)
    stands[order[np.unique(heads[order], return_index=True)[1]]] = True
    heads = np.where(stands & (heads != ABSENT), heads, -1 - np.arange(len(heads)))
    new = dict(zip(screened.heads.tolist(), heads.tolist()))
    return Ranking(
        tuple(replace(each, head=new.get(each.head)) for each in ranking.leaders),
        {new[head]: row for head, row in ranking.row_of_class.items()},
        screened._replace(heads=heads),
    )


def screening_of(
    screened: Screened, library: Library, fitter: Fitter, max_parameters: int | None, schedule: Schedule
) -> Screening:
    """Return a fit for each of the library's classes, screening those that the table lacks or spells otherwise."""
    heads, current = library.classes(max_parameters), _is_current(screened, library)
    if current.all() and np.array_equal(heads, screened.heads):
        return Screening(library, heads, screened.fits)
    current &= np.isin(screened.heads, heads)
    parts = [(screened.heads[current], screened.fits.take(current))]
    missing = np.setdiff1d(heads, screened.heads[current])
    if len(missing):
        with Progress(False) as progress:
            parts.append((missing, screen(library, missing, fitter, schedule, progress).fits))
    width = int(library.forms["parameters"][heads].max())
    fits = Fits.blank(len(heads), width, screened.fits.nuisance.shape[1])
    for some, part in parts:
        rows = np.searchsorted(heads, some)
        for target, source in zip(fits, part):
            shared = [slice(min(sizes)) for sizes in zip(target.shape[1:], source.shape[1:])]
            target[rows, *shared] = source[:, *shared]
    return Screening(library, heads, fits)


def _is_current(screened: Screened, library: Library) -> np.ndarray:
    """Say for each row whether its head names a class of the library that is spelled just as the row is."""
    heads = screened.heads.clip(0, len(library.forms) - 1)
    alike = library.codes(heads) == screened.alphabet.translate(screened.codes, library.alphabet)
    return (library.forms["head"][heads] == screened.heads) & alike.all(axis=1)


def _classify(codes: np.ndarray, library: Library) -> np.ndarray:
    """Apply `Library.classify` to many rows of postfix codes at once, with ABSENT for None."""
    alphabet, operands = library.alphabet, (Variable("left"), Variable("right"))
    stack, depth = np.full(codes.shape, ABSENT), np.zeros(len(codes), int)
    for column in codes.T:
        for code in np.unique(column[column != PAD]).tolist():
            rows, arity = np.flatnonzero(column == code), alphabet.arities[code]
            depth[rows] += 1 - arity
            if arity:
                args = {operand.name: stack[rows, depth[rows] - 1 + i] for i, operand in enumerate(operands[:arity])}
                stack[rows, depth[rows] - 1] = library.derive(Call(alphabet.operator(code), operands[:arity]), args)
            else:
                stack[rows, depth[rows] - 1] = library.classify(alphabet.tree([code]))
    heads = np.where(stack[:, 0] == ABSENT, ABSENT, library.forms["head"][stack[:, 0]])
    for row in np.flatnonzero(heads == ABSENT):  # no recorded derivation, but the fingerprint may still know it
        head = library.classify(alphabet.tree(codes[row]))
        heads[row] = ABSENT if head is None else head
    return heads
