"""Mutation and crossover. Most keep a child's curve near its parent's, so that a few steps suffice to fit it."""

from collections.abc import Callable, Sequence
from random import Random

import numpy as np

from bayes_esr.expressions import Operator, Variable
from bayes_esr.expressions.operators import ADD, MULTIPLY, POWER
from bayes_esr.searching.evolution.algebra import scaled, simplify
from bayes_esr.searching.evolution.genes import Gene, grafted, join, parameter, postfix, values
from bayes_esr.searching.evolution.guidance import Anatomy, Guide, Site

_RANDOM_SUBTREES = 1200
_STRETCHED = 100  # further subtrees for each unary operator
_DONORS = 24  # parents whose subtrees are on offer in one generation


class Variation:
    def __init__(self, guide: Guide, operators: Sequence[Operator], random: Random) -> None:
        self.guide, self.random = guide, random
        self.by_arity = {arity: [op for op in operators if op.arity == arity] for arity in (1, 2)}
        self.variables = [Gene(None, leaf=Variable(name)) for name in guide.columns]
        self._moves: dict[Callable[[Anatomy, Site, int], list[Gene]], float] = {
            self._insert: 4,
            self._mutate_subtree: 3,
            self._cross: 2,
            self._wrap: 2,
            self._mutate_point: 2,
            self._shrink: 3,
            self._move_factor: 1,
        }
        self.restock()
        self._donated = self._stock

    def restock(self) -> None:
        """Draw a fresh pool of random subtrees, the shortest first."""
        drawn = [simplify(self._grow(self.random.choice((2, 3, 3, 4, 5, 5, 5, 6, 7)))) for _ in range(_RANDOM_SUBTREES)]
        drawn += [self._stretched(op) for op in self.by_arity[1] for _ in range(_STRETCHED)]
        drawn = [_bare(gene) for gene in self.random.sample(drawn, len(drawn))]
        distinct = list({(gene.key, *values(gene)): gene for gene in (*self.variables, *drawn)}.values())
        distinct.sort(key=lambda gene: (gene.size > 3, gene.size <= 3 and gene.size + 2 * gene.parameters))
        self._stock = self.guide.pool(distinct)

    def offer(self, donors: Sequence[Gene]) -> None:
        """Make these genes' subtrees the material for crossover."""
        chosen = self.random.sample(donors, min(len(donors), _DONORS))
        parts = [_bare(node) for gene in chosen for node in postfix(gene) if node.varies and node.size <= 15]
        distinct = list({gene.key: gene for gene in parts}.values())
        self._donated = self.guide.pool(self.random.sample(distinct, min(len(distinct), 100)))

    def children(self, parent: Anatomy, room: int) -> list[Gene]:
        """A few changes of one kind at one site. The parent may grow by about `room` nodes."""
        (move,) = self.random.choices(list(self._moves), list(self._moves.values()))
        site = self.random.choice(parent.sites)
        if site.gene.op is None and self.random.random() < 0.4:  # half of all sites are leaves
            site = self.random.choice(parent.sites)
        return move(parent, site, room)

    def _grow(self, size: int) -> Gene:
        """A random subtree that holds a variable, with parameters on the scale of their neighbours."""
        random, unary, binary = self.random, self.by_arity[1], self.by_arity[2]
        if size > 1 and unary and (size == 2 or not binary or random.random() < 0.12 * min(len(unary), 3)):
            return join(random.choice(unary), self._grow(size - 1))
        if size < 3 or not binary:
            return random.choice(self.variables)
        if random.random() < 0.55:
            return self._with_parameter(random.choice(binary), self._grow(size - 2))
        left = random.randint(1, size - 2)
        return join(random.choice(binary), self._grow(left), self._grow(size - 1 - left))

    def _stretched(self, op: Operator) -> Gene:
        """op(a*x + b), whose argument spans up to some tens. No fit finds a frequency or a knee from far away."""
        random, name = self.random, self.random.choice(list(self.guide.columns))
        column = self.guide.columns[name]
        rate = random.choice((-1, 1)) * 50 * random.random() ** 1.5 / (float(np.ptp(column)) or 1)
        offset = random.uniform(-2, 2) - rate * float(column[random.randrange(len(column))])
        scaled_variable = join(MULTIPLY, parameter(rate), Gene(None, leaf=Variable(name)))
        return simplify(join(op, join(ADD, scaled_variable, parameter(offset))))

    def _with_parameter(self, op: Operator, gene: Gene) -> Gene:
        random, curve = self.random, np.atleast_1d(self.guide.curve(gene))
        typical = float(curve[random.randrange(len(curve))])
        typical = typical if 1e-100 < abs(typical) < 1e100 else 1.0
        draw, is_first = random.choice((-1, 1)) * random.lognormvariate(0, 1), random.random() < 0.5
        if op is POWER:
            value = float(np.exp(draw / typical)) if is_first else draw
        else:
            value = draw / typical if op is MULTIPLY else draw * typical
        return join(op, parameter(value), gene) if is_first else join(op, gene, parameter(value))

    def _insert(self, parent: Anatomy, site: Site, room: int) -> list[Gene]:
        return self.guide.insert(parent, site, self._stock if self.random.random() < 0.7 else self._donated, room)

    def _mutate_subtree(self, parent: Anatomy, site: Site, room: int) -> list[Gene]:
        if self.random.random() < 0.15:
            return [grafted(parent.gene, site.path, self._grow(self.random.randint(1, 5)))]
        return self.guide.replace(parent, site, self._stock, room)

    def _cross(self, parent: Anatomy, site: Site, room: int) -> list[Gene]:
        if self._donated.genes and self.random.random() < 0.2:
            return [grafted(parent.gene, site.path, self.random.choice(self._donated.genes))]
        return self.guide.replace(parent, site, self._donated, room)

    def _wrap(self, parent: Anatomy, site: Site, room: int) -> list[Gene]:
        """Put an operator above the site: one that changes nothing yet, or the best of a few that do."""
        random, gene = self.random, site.gene
        if not gene.varies:
            return [] if gene.is_parameter else [grafted(parent.gene, site.path, parameter(gene.value))]
        if random.random() < 0.5:
            op = random.choice((ADD, MULTIPLY, POWER))
            return [grafted(parent.gene, site.path, join(op, gene, parameter(float(op is not ADD))))]
        wrapped = [self._above(self._above(_bare(gene)) if i % 2 else _bare(gene)) for i in range(4)]
        return self.guide.replace(parent, site, self.guide.pool(wrapped), room)

    def _above(self, gene: Gene) -> Gene:
        op = self.random.choice(self.by_arity[1] + self.by_arity[2])
        if op.arity == 1:
            return join(op, gene)
        if self.random.random() < 0.6:
            return self._with_parameter(op, gene)
        return join(op, *self.random.sample([gene, self.random.choice(self.variables)], 2))

    def _mutate_point(self, parent: Anatomy, site: Site, room: int) -> list[Gene]:
        """Another operator or leaf in the same place, either as it is or rescaled to suit."""
        random, gene = self.random, site.gene
        if gene.op is None:
            return [grafted(parent.gene, site.path, random.choice(self.variables))]
        others = [join(op, *random.sample(gene.args, op.arity)) for op in self.by_arity[gene.op.arity]]
        if others and random.random() < 0.4:
            return [grafted(parent.gene, site.path, random.choice(others))]
        return self.guide.replace(parent, site, self.guide.pool(others), room)

    def _shrink(self, parent: Anatomy, site: Site, room: int) -> list[Gene]:
        """In place of the site: a parameter, one of its arguments, or the deeper part that best stands for it."""
        random, gene = self.random, site.gene
        parts = [node for node in postfix(gene)[:-1] if node.varies]
        if not parts or random.random() < 0.25:
            return [self.guide.prune(parent, site)] if gene.varies else []
        if random.random() < 0.5:
            return [grafted(parent.gene, site.path, random.choice([arg for arg in gene.args if arg.varies]))]
        return self.guide.replace(parent, site, self.guide.pool(random.sample(parts, min(len(parts), 4))), room)

    def _move_factor(self, parent: Anatomy, site: Site, room: int) -> list[Gene]:
        """The same curve with a factor taken out of a sum or put into it, which changes its parameters' cost."""
        gene, factors = site.gene, [value for value in values(site.gene) if value]
        if gene.op is None or not factors:
            return []
        if gene.op is MULTIPLY and gene.args[0].is_parameter:
            new = scaled(gene.args[1], gene.args[0].value, force=True)
        else:
            factor = self.random.choice(factors)
            new = scaled(gene, 1 / factor, force=True)
            new = new and join(MULTIPLY, parameter(factor), new)
        return [grafted(parent.gene, site.path, new)] if new else []


def _bare(gene: Gene) -> Gene:
    """Without an outer factor or offset, which the guide supplies."""
    while gene.op is not None and gene.op.name in ("+", "-", "*"):
        u, v = gene.args
        if u.varies == v.varies:
            break
        gene = u if u.varies else v
    return gene
