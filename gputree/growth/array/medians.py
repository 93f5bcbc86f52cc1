"""Absolute error in array form: the weighted median of both sides of every split."""

from collections.abc import Callable
from functools import partial

from gputree.formulas import criteria, fixed_point, splitting
from gputree.formulas.elementwise import to_float, where
from gputree.growth.array.amounts import COUNT
from gputree.growth.array.candidates import Sides
from gputree.growth.array.masks import Masks
from gputree.growth.array.runs import Runs
from gputree.growth.array.segments import Segments
from gputree.growth.array.summary import Level
from gputree.problem import Array
from gputree.runtime.backend import arange, namespace, prefix_sum, scatter, trues_first
from gputree.runtime.threads import check_halt

# For every left side and then every right one: the lowest position at which its weight reaches the one
# given, and its weight and amount below that position.
type Seek = Callable[[Array], tuple[Array, Array, Array]]


def score_medians(sides: Sides) -> tuple[Array, list[Array]]:
    """Each candidate's score, and each side's median if monotonic constraints need it."""
    level, candidates = sides.level, sides.candidates
    assert isinstance(candidates, Runs | Masks)
    node = candidates.by_pair.spread(candidates.pairs.node)
    xp, count = namespace(node), node.shape[0]
    node, total_weight = xp.concat([node, node]), xp.concat(sides.weights)
    first, last = level.by_node.offsets[node], level.by_node.offsets[node + 1] - 1
    n_bits = (int(xp.max(last - first))).bit_length()

    score, predictions = 0.0, []
    for output, medians in enumerate(level.medians):
        if isinstance(candidates, Runs):
            seek = _among_runs(level, candidates, output, n_bits)
        else:
            seek = _among_masks(level, candidates, output, n_bits)
        found, weight_below, amount_below = seek((total_weight + 1) // 2)
        median = medians.value[xp.minimum(first + found, last)]  # an empty side finds nothing
        excess = xp.concat(sides.sums(output)) - 2 * amount_below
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


def _cells(level: Level, places: Array, output: int) -> tuple[Array, Array, Array]:
    """The position, weight and amount of the rows at these places."""
    amounts = level.amounts
    weight = namespace(places).ones_like(places) if amounts.weight is None else amounts.weight[places]
    return level.medians[output].position[places], weight, amounts.outputs[output, :][places]


def _among_runs(level: Level, runs: Runs, output: int, n_bits: int) -> Seek:
    """Each side is a range of cells, and a wavelet matrix searches them all."""
    edges, by_pair = runs.before(COUNT), runs.by_pair
    xp = namespace(edges)
    start = xp.concat([by_pair.spread(edges[by_pair.offsets[:-1]]), edges[1:]])
    stop = xp.concat([edges[1:], by_pair.spread(edges[by_pair.offsets[1:]])])
    return partial(_seek_median, *_cells(level, runs.places, output), start, stop, n_bits)


def _among_masks(level: Level, masks: Masks, output: int, n_bits: int) -> Seek:
    """Bisect each category's prefix sums over its pair's cells, in order of position."""
    xp, edges, places = namespace(masks.mask), masks.runs.before(COUNT), masks.runs.places
    assert places is not None
    cells = Segments.of_sizes(level.nodes.size[masks.pairs.node])
    cell = cells.count_from(edges[masks.first_run])
    category = Segments(edges, places.shape[0]).find(cell) - cells.spread(masks.first_run)
    position, weight, amount = _cells(level, places[cell], output)
    order = scatter(cells.spread(cells.offsets[:-1]) + position, arange(cells.length, cell), cells.length)
    members = [category[order] == bit for bit in range(masks.count)]
    weights, amounts = ([prefix_sum(where(own, of[order], 0)) for own in members] for of in (weight, amount))
    start, size = (xp.tile(masks.by_pair.spread(of), (2,)) for of in (cells.offsets[:-1], cells.sizes))
    mask = xp.concat([masks.mask, ~masks.mask])

    def sum_below(befores: list[Array], end: Array) -> Array:
        return sum(
            _range_sums(own, start, start + end) * ((mask >> bit) & 1) for bit, own in enumerate(befores)
        )

    def seek(wanted: Array) -> tuple[Array, Array, Array]:
        found = xp.zeros_like(start)
        for bit in reversed(range(n_bits)):
            check_halt()
            further = xp.minimum(found | (1 << bit), size)
            found = where(sum_below(weights, further) < wanted, further, found)
        return found, sum_below(weights, found), sum_below(amounts, found)

    return seek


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
