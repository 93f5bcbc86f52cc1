"""Partitioning sorted cells along with their rows, so that they need no other sort."""

from gputree.growth.array.summary import Level
from gputree.kernels.cuda.sorting import Launch, Sheet, empty_sheet
from gputree.kernels.jit.compile import Body
from gputree.problem import Array
from gputree.runtime.backend import arange, flat, namespace, prefix_sum, scatter

STRAND = 4  # consecutive cells that one thread moves: few, so that a warp's writes lie close together


@Body
def count_strand(
    item: int, sheet: Sheet, length: int, new_place: Array, n_left: Array, counts: Array
) -> None:
    """Give the cells their new places, or -1. ``counts`` is (draws, left or right, strands)."""
    draw, strand = divmod(item, counts.shape[2])
    lefts = rights = 0
    for cell in range(strand * length, min((strand + 1) * length, len(new_place))):
        sheet.places[draw, cell] = place = new_place[sheet.places[draw, cell]]
        lefts += 0 <= place < n_left[0]
        rights += place >= n_left[0]
    counts[draw, 0, strand], counts[draw, 1, strand] = lefts, rights


@Body
def move_strand(
    item: int, sheet: Sheet, length: int, n_strands: int, n_left: Array, before: Array, moved: Sheet
) -> None:
    """The prefix sum of the counts says where each strand's left and right cells go."""
    draw, strand = divmod(item, n_strands)
    first = 2 * draw * n_strands
    left, right = before[first + strand] - before[first], before[first + n_strands + strand] - before[first]
    for cell in range(strand * length, min((strand + 1) * length, sheet.places.shape[1])):
        place = sheet.places[draw, cell]
        if place >= 0:
            goes_left = place < n_left[0]
            to = left if goes_left else right
            moved.ranks[draw, to], moved.places[draw, to] = sheet.ranks[draw, cell], place
            left, right = left + goes_left, right + (not goes_left)


def partition(launch: Launch, sheets: list[Sheet], level: Level, source: Array) -> None:
    """Replace the last level's sheets by this one's, whose rows come from the places ``source``."""
    xp, n_kept, half = namespace(source), source.shape[0], level.by_node.count // 2
    n_places = sheets[0].places.shape[1]
    new_place = scatter(source, xp.astype(arange(n_kept, source), xp.int32), n_places, -1)
    n_left = level.by_node.offsets[half : half + 1]  # the left children come first
    n_strands = -(-n_places // STRAND)
    for index, sheet in enumerate(sheets):
        n_draws = sheet.ranks.shape[0]
        counts = xp.empty((n_draws, 2, n_strands), dtype=xp.int8, device=source.device)
        launch(count_strand, n_draws * n_strands, sheet, STRAND, new_place, n_left, counts)
        sheets[index] = moved = empty_sheet(n_draws, n_kept, source)
        before = prefix_sum(flat(counts))
        launch(move_strand, n_draws * n_strands, sheet, STRAND, n_strands, n_left, before, moved)
        del before  # or it would add to the next sheet's peak
