"""The one walk that applies rules to a tree."""

from collections.abc import Callable, Mapping, Sequence

from bayes_esr.expressions.tree import Call, Tree

Rule = Callable[[Call], Tree | None]  # gives a replacement for the call, or None if it does not apply


def rewrite(
    tree: Tree, rules: Sequence[Rule], whole: Callable[[Tree], Tree | None] | None = None, repeat: bool = False
) -> Tree:
    """Rewrite each call's arguments, and then the call by the first rule that applies to it.

    A subtree that does not change is returned as the same object, and so keeps what it has cached.

    Args:
        whole: is offered each subtree on the way down. What it returns replaces the subtree, and is final.
        repeat: rewrite each replacement in turn, until no rule applies. Calls remember that these `rules` (the same
            object) are done with them, so after a graft only the path to the root is visited.
    """
    if whole is not None and (final := whole(tree)) is not None:
        return final
    if type(tree) is not Call or tree.irreducible_by is rules:
        return tree
    args = [rewrite(arg, rules, whole, repeat) for arg in tree.args]
    call = tree if args[0] is tree.args[0] and args[-1] is tree.args[-1] else Call(tree.operator, tuple(args))
    for rule in rules:
        if (new := rule(call)) is not None:
            return rewrite(new, rules, whole, repeat) if repeat else new
    if repeat:
        vars(call)["irreducible_by"] = rules
    return call


def replaced(tree: Tree, replacements: Mapping[Tree, Tree]) -> Tree:
    """Return the tree with whole subtrees replaced."""
    return rewrite(tree, (), replacements.get)
