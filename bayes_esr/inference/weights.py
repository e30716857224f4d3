"""The weights of the functions in an average, and a few hundred rows that stand for them all."""

from collections.abc import Iterator

import numpy as np

from bayes_esr.searching.ranking import Ranking

NEGLIGIBLE = 1e-3  # of the weight, which the lightest rows may hold between them and be left out
_TEMPERING = 1 / 3  # the share of a difference in cost that counts
_MOST_FORGIVEN = 6.0  # nats


def function_weights(ranking: Ranking, kind: str) -> np.ndarray:
    """Return each row's weight, by rank. They sum to 1.

    With "score" they are the rows' probabilities. Those put nearly all the prior on the simplest functions, which
    suits choosing one, but leaves out of a band every curve that only a longer formula draws. With "tempered" the
    likelihood counts in full, and the difference d between a row's function and parameter costs and the winner's counts
    a third: the probability is multiplied by exp(2d/3). That exponent is at most 6, so a function that the data single
    out keeps the weight, however many others the library holds.
    """
    if not isinstance(kind, str) or kind not in ("tempered", "score"):
        raise ValueError(f'weights must be "tempered" or "score", got {kind!r}.')
    weights = ranking.probabilities.copy()
    if kind == "tempered":
        costs = (ranking.column("function_cost") + ranking.column("parameter_cost"))[weights > 0]
        weights[weights > 0] *= np.exp(((1 - _TEMPERING) * (costs - costs[0])).clip(-_MOST_FORGIVEN, _MOST_FORGIVEN))
    return weights / weights.sum()


def without_lightest(weights: np.ndarray, share: float = NEGLIGIBLE) -> np.ndarray:
    """Return the weights, normalised again, with zeros for the lightest rows that hold under `share` in all."""
    order = np.flatnonzero(weights)
    order = order[np.argsort(weights[order])]
    kept = weights.copy()
    kept[order[:-1][np.cumsum(weights[order[:-1]]) < share * weights.sum()]] = 0
    return kept / kept.sum()


def systematic(weights: np.ndarray, count: int, offset: float) -> np.ndarray:
    """Return `count` indices, ascending, each about as often as its weight asks."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges / edges[-1], (np.arange(count) + offset) / count, side="right")


def representatives(weights: np.ndarray, most: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and weights of at most that many rows, whose average is close to that of all.

    Rows above a threshold keep their weights, and evenly spaced ones stand for the rest at the threshold's weight. It
    is as low as the count allows (Fearnhead & Clifford 2003).
    """
    order = np.flatnonzero(weights)
    if len(order) <= most:
        return order, weights[order]
    order, count = order[np.argsort(-weights[order], kind="stable")], int(most)
    thresholds = np.cumsum(weights[order][::-1])[::-1][:count] / np.arange(count, 0, -1)
    heavy = int(np.argmax(weights[order[:count]] <= thresholds))
    sample = order[heavy:][systematic(weights[order[heavy:]], count - heavy, 0.5)]
    return np.r_[order[:heavy], sample], np.r_[weights[order[:heavy]], np.full(len(sample), thresholds[heavy])]


def tiers(weights: np.ndarray, most: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the `representatives` of all but the lightest rows, then of those that are left, until there are none."""
    left = weights.copy()
    while left.any():
        used, shares = representatives(without_lightest(left), most)
        yield used, shares
        left[used] = 0
