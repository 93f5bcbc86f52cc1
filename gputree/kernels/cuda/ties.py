"""Handing a team's best split to its node, which other teams may be searching too, and judging the winner."""

import numpy as np

from gputree.formulas import stopping
from gputree.kernels import switches
from gputree.kernels.cuda.workspace import LATENESS, LOCK, Level, Work
from gputree.kernels.jit.compile import inline
from gputree.kernels.jit.team import Team, anyone, fence, highest, swap_if
from gputree.kernels.ties import CUT, FEATURE, PRECEDENCE, SCORE, forget, offer


@inline
def publish(team: Team, level: Level, index: int, lateness: int, credit: float) -> None:
    """Each thread's best split is in ``team.own``. The best of those counts for ``credit`` of its score."""
    own, node_best, sums = team.own, level.bests[index], level.sums[index]
    if not anyone(own[FEATURE] >= 0 and (lateness > 0 or own[SCORE] * credit >= node_best[SCORE])):
        return
    leads = own[SCORE] == highest(team, own[SCORE])
    leads &= own[PRECEDENCE] == highest(team, own[PRECEDENCE] if leads else -np.inf)
    leads &= -own[CUT] == highest(team, -own[CUT] if leads else -np.inf)
    if leads:
        while swap_if(sums, LOCK, 0, 1):
            pass
        fence()
        if node_best[FEATURE] < 0 or lateness < node_best[LATENESS]:
            forget(node_best)
            node_best[LATENESS] = lateness
        if lateness == node_best[LATENESS]:
            offer(node_best, level.nodes[index], own, credit)
        fence()
        swap_if(sums, LOCK, 1, 0)


@inline
def best_decrease(work: Work, index: int) -> float:
    plan, level, node = work.plan, work.level, work.level.nodes[index]
    weight, root_weight = float(node.weight), work.rows.root_weights[level.keys[index] >> 32]
    gain = switches.gain(plan.code, level.bests[index, SCORE], weight, node.unit * node.rate_share)
    return stopping.decrease(plan, gain, weight, node.weight_unit, root_weight)


@inline
def split_feature(work: Work, index: int) -> int:
    """That of a node's best split, or -1 if it has none that gains enough."""
    feature = int(work.level.bests[index, FEATURE])
    return feature if feature >= 0 and stopping.is_enough(work.plan, best_decrease(work, index)) else -1
