"""Every tree, with no merging at all: what the library is checked against."""

from itertools import product

from bayes_esr.expressions import Call, Parameter, Variable, number_parameters


def all_trees(operators, variables, max_complexity):
    by_size = {1: [Parameter("a"), *map(Variable, variables)]}
    for size in range(2, max_complexity + 1):
        unary = [(tree,) for tree in by_size[size - 1]]
        binary = [pair for left in range(1, size - 1) for pair in product(by_size[left], by_size[size - 1 - left])]
        by_size[size] = [Call(op, args) for op in operators for args in (unary if op.arity == 1 else binary)]
    return [number_parameters(tree) for trees in by_size.values() for tree in trees]
