"""Mutation and crossover. Most keep a child's curve near its parent's, so that a few steps suffice to fit it."""

from collections.abc import Callable, Sequence
from random import Random

import numpy as np

from bayes_esr.expressions import Operator, Parameter, Tree, Variable
from bayes_esr.expressions.editing import branches, grafted, join, parameter, parameter_values, subtrees, value_of
from bayes_esr.expressions.operators import ADD, MULTIPLY, POWER, SUBTRACT
from bayes_esr.expressions.rewriting.absorbing import scaled, simplify
from bayes_esr.searching.evolution.guidance import Guide, Linearisation, Site

_RANDOM_SUBTREES = 1200
_ON_RANDOM_LINES = 100  # further subtrees for each unary operator
_DONORS = 24  # parents whose subtrees are on set_donors in one generation


class Variation:
    """Makes children, from a pool of random subtrees for mutation and a pool of parents' subtrees for crossover."""

    def __init__(self, guide: Guide, operators: Sequence[Operator], random: Random) -> None:
        self.guide, self.random = guide, random
        self.by_arity = {arity: [op for op in operators if op.arity == arity] for arity in (1, 2)}
        self.variables: list[Tree] = [Variable(name) for name in guide.columns]
        self._moves: dict[Callable[[Linearisation, Site, int], list[Tree]], float] = {
            self._insert: 4,
            self._mutate_subtree: 3,
            self._cross: 2,
            self._wrap: 2,
            self._mutate_point: 2,
            self._shrink: 3,
            self._move_factor: 1,
        }
        self.redraw_pool()
        self._crossover_pool = self._random_pool

    def redraw_pool(self) -> None:
        """Draw a fresh pool of random subtrees, the shortest first."""
        drawn = [simplify(self._grow(self.random.choice((2, 3, 3, 4, 5, 5, 5, 6, 7)))) for _ in range(_RANDOM_SUBTREES)]
        drawn += [self._on_random_line(op) for op in self.by_arity[1] for _ in range(_ON_RANDOM_LINES)]
        drawn = [_without_affine(tree) for tree in self.random.sample(drawn, len(drawn))]
        distinct = list({(tree.key, *parameter_values(tree)): tree for tree in (*self.variables, *drawn)}.values())
        distinct.sort(key=lambda tree: (tree.size > 3, tree.size <= 3 and tree.size + 2 * tree.parameters))
        self._random_pool = self.guide.pool(distinct)

    def set_donors(self, donors: Sequence[Tree]) -> None:
        """Make these trees' subtrees the material for crossover."""
        chosen = self.random.sample(donors, min(len(donors), _DONORS))
        parts = [_without_affine(node) for tree in chosen for node in subtrees(tree) if node.varies and node.size <= 15]
        distinct = list({tree.key: tree for tree in parts}.values())
        self._crossover_pool = self.guide.pool(self.random.sample(distinct, min(len(distinct), 100)))

    def children(self, parent: Linearisation, spare_nodes: int) -> list[Tree]:
        """Return a few changes of one kind at one site. The parent may grow by about `spare_nodes`."""
        (move,) = self.random.choices(list(self._moves), list(self._moves.values()))
        site = self.random.choice(parent.sites)
        if not branches(site.tree) and self.random.random() < 0.4:  # half of all sites are leaves
            site = self.random.choice(parent.sites)
        return move(parent, site, spare_nodes)

    def _grow(self, size: int) -> Tree:
        """Return a random subtree that holds a variable, with parameters on the scale of their neighbours."""
        random, unary, binary = self.random, self.by_arity[1], self.by_arity[2]
        if size > 1 and unary and (size == 2 or not binary or random.random() < 0.12 * min(len(unary), 3)):
            return join(random.choice(unary), self._grow(size - 1))
        if size < 3 or not binary:
            return random.choice(self.variables)
        if random.random() < 0.55:
            return self._with_parameter(random.choice(binary), self._grow(size - 2))
        left = random.randint(1, size - 2)
        return join(random.choice(binary), self._grow(left), self._grow(size - 1 - left))

    def _on_random_line(self, op: Operator) -> Tree:
        """Return op(a*x + b), whose argument spans up to some tens. No fit finds a frequency or a knee from afar."""
        random, name = self.random, self.random.choice(list(self.guide.columns))
        column = self.guide.columns[name]
        rate = random.choice((-1, 1)) * 50 * random.random() ** 1.5 / (float(np.ptp(column)) or 1)
        offset = random.uniform(-2, 2) - rate * float(column[random.randrange(len(column))])
        scaled_variable = join(MULTIPLY, parameter(rate), Variable(name))
        return simplify(join(op, join(ADD, scaled_variable, parameter(offset))))

    def _with_parameter(self, op: Operator, tree: Tree) -> Tree:
        random, curve = self.random, np.atleast_1d(self.guide.curve(tree))
        typical = float(curve[random.randrange(len(curve))])
        typical = typical if 1e-100 < abs(typical) < 1e100 else 1.0
        draw, is_first = random.choice((-1, 1)) * random.lognormvariate(0, 1), random.random() < 0.5
        if op is POWER:
            value = float(np.exp(draw / typical)) if is_first else draw
        else:
            value = draw / typical if op is MULTIPLY else draw * typical
        return join(op, parameter(value), tree) if is_first else join(op, tree, parameter(value))

    def _insert(self, parent: Linearisation, site: Site, spare_nodes: int) -> list[Tree]:
        return self.guide.insert(
            parent, site, self._random_pool if self.random.random() < 0.7 else self._crossover_pool, spare_nodes
        )

    def _mutate_subtree(self, parent: Linearisation, site: Site, spare_nodes: int) -> list[Tree]:
        if self.random.random() < 0.15:
            return [grafted(parent.tree, site.path, self._grow(self.random.randint(1, 5)))]
        return self.guide.replace(parent, site, self._random_pool, spare_nodes)

    def _cross(self, parent: Linearisation, site: Site, spare_nodes: int) -> list[Tree]:
        if self._crossover_pool.trees and self.random.random() < 0.2:
            return [grafted(parent.tree, site.path, self.random.choice(self._crossover_pool.trees))]
        return self.guide.replace(parent, site, self._crossover_pool, spare_nodes)

    def _wrap(self, parent: Linearisation, site: Site, spare_nodes: int) -> list[Tree]:
        """Put an operator above the site: one that changes nothing yet, or the best of a few that do."""
        random, tree = self.random, site.tree
        if not tree.varies:
            return [] if isinstance(tree, Parameter) else [grafted(parent.tree, site.path, parameter(value_of(tree)))]
        if random.random() < 0.5:
            op = random.choice((ADD, MULTIPLY, POWER))
            return [grafted(parent.tree, site.path, join(op, tree, parameter(float(op is not ADD))))]
        wrapped = [
            self._above(self._above(_without_affine(tree)) if i % 2 else _without_affine(tree)) for i in range(4)
        ]
        return self.guide.replace(parent, site, self.guide.pool(wrapped), spare_nodes)

    def _above(self, tree: Tree) -> Tree:
        op = self.random.choice(self.by_arity[1] + self.by_arity[2])
        if op.arity == 1:
            return join(op, tree)
        if self.random.random() < 0.6:
            return self._with_parameter(op, tree)
        return join(op, *self.random.sample([tree, self.random.choice(self.variables)], 2))

    def _mutate_point(self, parent: Linearisation, site: Site, spare_nodes: int) -> list[Tree]:
        """Put another operator or leaf in the same place, either as it is or rescaled to suit."""
        random, tree = self.random, site.tree
        if tree.operator is None or not branches(tree):
            return [grafted(parent.tree, site.path, random.choice(self.variables))]
        others = [join(op, *random.sample(tree.args, op.arity)) for op in self.by_arity[tree.operator.arity]]
        if others and random.random() < 0.4:
            return [grafted(parent.tree, site.path, random.choice(others))]
        return self.guide.replace(parent, site, self.guide.pool(others), spare_nodes)

    def _shrink(self, parent: Linearisation, site: Site, spare_nodes: int) -> list[Tree]:
        """Replace the site by a parameter, one of its arguments, or the deeper part that best approximates it."""
        random, tree = self.random, site.tree
        parts = [node for node in subtrees(tree)[:-1] if node.varies]
        if not parts or random.random() < 0.25:
            return [self.guide.prune(parent, site)] if tree.varies else []
        if random.random() < 0.5:
            return [grafted(parent.tree, site.path, random.choice([arg for arg in tree.args if arg.varies]))]
        return self.guide.replace(parent, site, self.guide.pool(random.sample(parts, min(len(parts), 4))), spare_nodes)

    def _move_factor(self, parent: Linearisation, site: Site, spare_nodes: int) -> list[Tree]:
        """Take a factor out of a sum or put one into it, which keeps the curve and changes its parameters' cost."""
        tree, factors = site.tree, [value for value in parameter_values(site.tree) if value]
        if tree.operator is None or not factors:
            return []
        if tree.operator is MULTIPLY and isinstance(tree.args[0], Parameter):
            new = scaled(tree.args[1], value_of(tree.args[0]), force=True)
        else:
            factor = self.random.choice(factors)
            new = scaled(tree, 1 / factor, force=True)
            new = new and join(MULTIPLY, parameter(factor), new)
        return [grafted(parent.tree, site.path, new)] if new else []


def _without_affine(tree: Tree) -> Tree:
    """Strip any outer factor or offset, which the guide supplies."""
    while tree.operator is ADD or tree.operator is SUBTRACT or tree.operator is MULTIPLY:
        u, v = tree.args
        if u.varies == v.varies:
            break
        tree = u if u.varies else v
    return tree
