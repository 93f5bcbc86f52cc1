"""Each node's variation and its rows' pulls. ``formulas/charge.py`` has the terms."""

from gputree.formulas import charge, fixed_point
from gputree.formulas.elementwise import times
from gputree.kernels.charge import first_channel
from gputree.kernels.cuda import workspace as at
from gputree.kernels.cuda.workspace import Work
from gputree.kernels.jit.team import Team, add_total, raise_to_highest, share, team_items, team_kernel

PEAKS, SUMS, PULLS = range(3)  # the turns


@team_kernel()
def measure_variation(team: Team, work: Work, turn: int) -> None:
    plan, rows, level = work.plan, work.rows, work.level
    for index in team_items(team, at.n_tiles(level)):
        tile = level.tiles[index]
        node, totals = level.nodes[tile.node], level.totals[tile.node]
        if not node.is_open:
            continue
        sums, peaks, weight = level.sums[tile.node], level.peaks[tile.node], float(node.weight)
        variation_unit = fixed_point.value_unit(peaks[at.MOST_VARIATION], node.size)
        pull_unit = fixed_point.value_unit(peaks[at.MOST_PULL], node.size)
        node_pull, squares = fixed_point.from_steps(float(sums[at.PULL]), pull_unit), 0.0
        for slot in range(first_channel(node), node.width):
            squares += times(float(totals[slot]) / weight, float(totals[slot]) / weight)
        most_variation, most_pull, variation_steps, pull_steps = 0.0, 0.0, 0, 0
        for place in share(team, tile.start, tile.stop):
            own, residual = rows.amounts[0, place], 0.0
            for output in range(plan.n_outputs):
                if plan.classify:
                    residual += float(totals[rows.slots[output, place]]) / weight
                else:
                    mean = float(totals[node.first_channel + output]) / weight
                    residual += charge.squared_distance(rows.amounts[1 + output, place], own, mean)
            variation = float(own) * (
                charge.class_residual(plan, squares, residual) if plan.classify else residual
            )
            pull = variation * float(own)
            most_variation, most_pull = max(most_variation, variation), max(most_pull, pull)
            variation_steps += fixed_point.weighted_steps(variation, variation_unit, 1, True)
            pull_steps += fixed_point.weighted_steps(pull, pull_unit, 1, True)
            if turn == PULLS:
                rows.pulls[place] = charge.pull_steps(pull, node_pull)
        if turn == PEAKS:
            raise_to_highest(team, peaks, at.MOST_VARIATION, most_variation)
            raise_to_highest(team, peaks, at.MOST_PULL, most_pull)
        elif turn == SUMS:
            add_total(team, sums, at.VARIATION, variation_steps)
            add_total(team, sums, at.PULL, pull_steps)
        else:
            node.variation, node.pull = (
                fixed_point.from_steps(float(sums[at.VARIATION]), variation_unit),
                node_pull,
            )
