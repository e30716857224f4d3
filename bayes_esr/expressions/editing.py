"""Takes trees apart and puts them together again, by paths and with the values that their parameters carry.

Here a subtree of exact numbers, such as sqrt(2), counts as one leaf, and each occurrence of a parameter is its own.
"""

from collections.abc import Iterable, Iterator

from bayes_esr.expressions.operators import INTEGER_POWER, POWER, Operator
from bayes_esr.expressions.tree import Call, Number, Parameter, Tree, evaluate

Path = tuple[int, ...]  # which argument to take at each level, from the root


def parameter(value: float) -> Parameter:
    """Return a parameter that carries this value. `number_parameters` tells such parameters apart by name."""
    return Parameter("a", value)


def join(op: Operator, *args: Tree) -> Tree:
    """Apply the operator. A power keeps the sign of its base only while its exponent is a whole number."""
    if op is INTEGER_POWER and not (isinstance(args[1], Number) and args[1].value.denominator == 1):
        op = POWER
    return Call(op, args)


def branches(tree: Tree) -> tuple[Tree, ...]:
    """Return the tree's arguments, or none if it is a leaf or an exact number."""
    return tree.args if tree.varies or tree.parameters else ()


def subtrees(tree: Tree, found: list[Tree] | None = None) -> list[Tree]:
    """Return every subtree in postfix order, after any that are already `found`."""
    found = [] if found is None else found
    if tree.args and (tree.varies or tree.parameters):
        for arg in tree.args:
            subtrees(arg, found)
    found.append(tree)
    return found


def paths(tree: Tree, path: Path = ()) -> Iterator[tuple[Path, Tree]]:
    """Yield every subtree with the path to it, in postfix order."""
    for side, arg in enumerate(branches(tree)):
        yield from paths(arg, (*path, side))
    yield path, tree


def subtree(tree: Tree, path: Path) -> Tree:
    """Return the subtree at `path`."""
    for side in path:
        tree = tree.args[side]
    return tree


def grafted(tree: Tree, path: Path, new: Tree) -> Tree:
    """Return the tree with `new` in place of the subtree at `path`."""
    if not path or tree.operator is None:
        return new
    args = list(tree.args)
    args[path[0]] = grafted(args[path[0]], path[1:], new)
    return join(tree.operator, *args)


def value_of(tree: Tree) -> float:
    """Return the value of a tree that holds no variable."""
    return tree.value if type(tree) is Parameter and tree.value is not None else float(evaluate(tree, {}))


def parameter_values(tree: Tree) -> list[float]:
    """Return the values that the parameters carry, from left to right."""
    return [value_of(node) for node in subtrees(tree) if type(node) is Parameter]


def with_values(tree: Tree, theta: Iterable[float]) -> Tree:
    """Return the tree whose parameters carry these values, from left to right."""
    remaining = iter(theta)

    def convert(node: Tree) -> Tree:
        if not node.parameters:
            return node
        if not isinstance(node, Call):
            return parameter(next(remaining))
        copy = Call(node.operator, tuple([convert(arg) for arg in node.args]))
        vars(copy).update(size=node.size, parameters=node.parameters, varies=node.varies, depth=node.depth)
        vars(copy).update(key=node.key, irreducible_by=node.irreducible_by)  # none of these depends on the values
        return copy

    return convert(tree)
