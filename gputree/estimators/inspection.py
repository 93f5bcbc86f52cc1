"""What estimators read off their trees: feature importances."""

from collections.abc import Sequence

import numpy as np

from gputree.tree import Tree


@np.errstate(under="ignore")
def feature_importances(trees: Sequence[Tree]) -> np.ndarray:
    """Each feature's share of a tree's charged gain, averaged over the trees that gain anything."""
    shares = np.zeros(trees[0].n_features)
    for tree in trees:
        gains = tree.merits()
        useful = gains > 0
        np.add.at(shares, tree.feature[useful], gains[useful] / gains.sum())
    return shares / (shares.sum() or 1)


@np.errstate(under="ignore")
def boosted_importances(trees: Sequence[Tree]) -> np.ndarray:
    """Each feature's share of all the trees' charged gains, so that late rounds count for little."""
    gains = np.zeros(trees[0].n_features)
    for tree in trees:
        splits = tree.splits()
        np.add.at(gains, tree.feature[splits], tree.merits()[splits])
    return gains / (gains.sum() or 1)
