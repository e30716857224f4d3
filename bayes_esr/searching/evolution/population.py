"""The population, in niches by size so that long functions cannot crowd out the short ones they grow from."""

import math
from bisect import insort
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

import numpy as np

from bayes_esr.expressions import Tree

_COPY = 0.5  # nats in -log L within which a longer, worse function is taken for a padded copy
_TOURNAMENT = 4


@dataclass(eq=False, slots=True)
class Individual:
    """A tree with its fitted values. `cost` is -log L and `score` the criterion's estimate, on the screening data."""

    tree: Tree
    nuisance: np.ndarray
    cost: float
    score: float
    is_seed: bool = False


class Population:
    """Holds the best `places` functions of each size."""

    def __init__(self, places: int) -> None:
        self.places = places
        self._niches: dict[int, list[Individual]] = defaultdict(list)

    def members(self) -> list[Individual]:
        """Return everyone, best first."""
        return sorted((each for niche in self._niches.values() for each in niche), key=lambda each: each.score)

    def front(self) -> list[Individual]:
        """Return the best of each size."""
        return [niche[0] for _, niche in sorted(self._niches.items()) if niche]

    def threshold(self, size: int) -> float:
        """Return the score that a newcomer of this size must beat."""
        niche = self._niches[size]
        return niche[-1].score if len(niche) >= self.places else math.inf

    def admit(self, new: Individual) -> bool:
        size = new.tree.size
        if not new.score < self.threshold(size):
            return False
        for niche in (niche for other, niche in self._niches.items() if other <= size):
            if any(abs(each.cost - new.cost) < _COPY and each.score <= new.score for each in niche):
                return False
        niche = [each for each in self._niches[size] if abs(each.cost - new.cost) >= _COPY]
        insort(niche, new, key=lambda each: each.score)
        self._niches[size] = niche[: self.places]
        return True

    def parents(self, count: int, random: Random) -> Iterator[Individual]:
        """Yield the winners of tournaments, half of them among everyone and half among functions of one size."""
        everyone, niches = self.members(), [niche for _, niche in sorted(self._niches.items()) if niche]
        for number in range(count):
            group, entrants = (everyone, 2 * _TOURNAMENT) if number % 2 else (random.choice(niches), _TOURNAMENT // 2)
            yield group[min(random.randrange(len(group)) for _ in range(entrants))]
