"""Absolute error in array form: the weighted median of both sides of every split, by a wavelet matrix."""

from functools import partial

from gputree.formulas import criteria, fixed_point, splitting
from gputree.formulas.elementwise import to_float, where
from gputree.growth.array.candidates import Sides
from gputree.growth.array.runs import Runs
from gputree.growth.array.summary import COUNT
from gputree.problem import Array
from gputree.runtime.backend import namespace, prefix_sum, trues_first
from gputree.runtime.threads import check_halt


def score_medians(sides: Sides) -> tuple[Array, list[Array]]:
    """The score of the split after each run, and each side's median if monotonic constraints need it."""
    level, runs = sides.level, sides.candidates
    assert isinstance(runs, Runs)
    node = runs.by_pair.spread(runs.pairs.node)
    xp = namespace(node)
    count, edges, place, by_pair = node.shape[0], runs.before(COUNT), runs.places, runs.by_pair
    amounts = level.amounts.take(place)
    weight = xp.ones_like(place) if amounts.weight is None else amounts.weight
    # Each split asks about two ranges of cells: all the left sides come first, then all the right ones.
    start = xp.concat([by_pair.spread(edges[by_pair.offsets[:-1]]), edges[1:]])
    stop = xp.concat([edges[1:], by_pair.spread(edges[by_pair.offsets[1:]])])
    node = xp.concat([node, node])
    first, last = level.by_node.offsets[node], level.by_node.offsets[node + 1] - 1
    n_bits = (int(xp.max(last - first))).bit_length()
    total_weight = _range_sums(prefix_sum(weight), start, stop)

    score, predictions = 0.0, []
    for medians, amount in zip(level.medians, amounts.outputs, strict=True):
        position = medians.position[place]
        seek = partial(_seek_median, position, weight, amount, start, stop, n_bits)
        found, weight_below, amount_below = seek((total_weight + 1) // 2)
        median = medians.value[xp.minimum(first + found, last)]  # an empty side finds nothing
        excess = _range_sums(prefix_sum(amount), start, stop) - 2 * amount_below
        excess_weight, unit = total_weight - 2 * weight_below, level.unit[node]
        deviation = fixed_point.absolute_deviation(excess, excess_weight, median, unit, level.integer_weights)
        fall = medians.deviation[node[:count]] - deviation[:count] - deviation[count:]
        score += to_float(where(fall > 0, fall, 0))
        if level.plan.monotonic:
            upper = seek(total_weight // 2 + 1)[0]
            both = level.origin[node] + splitting.halfway(
                median, medians.value[xp.minimum(first + upper, last)]
            )
            predictions = [both[:count], both[count:]]
    return criteria.median_score(score, *sides.weights), predictions


def _range_sums(before: Array, start: Array, stop: Array) -> Array:
    return before[stop] - before[start]


def _seek_median(
    position: Array, weight: Array, amount: Array, start: Array, stop: Array, n_bits: int, wanted: Array
) -> tuple[Array, Array, Array]:
    """In each range, the lowest position at which the weight reaches ``wanted``, and the sums below it.

    The answer is found a bit at a time, from the top. Each round moves the cells with a 0 bit to the front,
    in order, so the cells of a range that agree with its answer so far are still a range.
    """
    xp = namespace(position)
    found = weight_below = amount_below = xp.zeros_like(start)
    for bit in reversed(range(n_bits)):
        check_halt()
        low = (position >> bit) & 1 == 0
        low_weight = _range_sums(prefix_sum(where(low, weight, 0)), start, stop)
        low_amount = _range_sums(prefix_sum(where(low, amount, 0)), start, stop)
        high = weight_below + low_weight < wanted
        found = where(high, found | (1 << bit), found)
        weight_below = where(high, weight_below + low_weight, weight_below)
        amount_below = where(high, amount_below + low_amount, amount_below)
        n_low = prefix_sum(low)
        start, stop = (where(high, n_low[-1] + end - n_low[end], n_low[end]) for end in (start, stop))
        order = trues_first(low)
        position, weight, amount = position[order], weight[order], amount[order]
    return found, weight_below, amount_below
