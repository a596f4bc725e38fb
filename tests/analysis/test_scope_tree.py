from xfleet.analysis import OpCost
from xfleet.analysis._scope_tree import scope_tree
from xfleet.run import Op


def cost(scope, ms, efficiency=None):
    op = Op(None, "op", "op", "compute", scope, efficiency=efficiency, is_call=True)
    return OpCost(op, ms, ms, ms, 0, 0, 1, "host", ms)


def test_like_layers_are_one_branch_and_an_odd_one_stays_apart():
    layers = [cost(f"net/layer{n}/attn", 2, 0.5) for n in range(3)]
    layers += [cost(f"net/layer{n}/mlp", 1, 0.8) for n in range(3)]
    tree = scope_tree([*layers, cost("net/layer3/attn", 20), cost(None, 4)])
    assert [("/".join(path), *rest) for path, *rest in tree.branches] == [
        ("net", 1, 29, None),  # Most of its time has no known efficiency.
        ("net/layer3", 1, 20, None),
        ("net/layer3/attn", 1, 20, None),
        ("net/layer*", 3, 9, 0.6),
        ("net/layer*/attn", 1, 6, 0.5),
        ("net/layer*/mlp", 1, 3, 0.8),
    ]
    assert (tree.is_whole, tree.unscoped_ms) == (True, 4)


def test_a_large_tree_keeps_its_costliest_branches_with_their_parents():
    tree = scope_tree([cost(f"a{n}x/b/c", 100 + n) for n in range(300)])
    paths = {branch.path for branch in tree.branches}
    assert not tree.is_whole and len(paths) == 150 and ("a299x", "b", "c") in paths
    assert all(path[:-1] in paths for path in paths if path[1:])
