"""The kernel that takes a round's tree through its steps, a split at a time, with threads sharing each step.

Its leader stays inside for a whole tree, since a round may take less time than Python would to share it out.
"""

from gputree.formulas.plan import Plan
from gputree.kernels.cpu.banked import partition, subsets, summary
from gputree.kernels.cpu.banked.workspace import CHUNK, Buffers, Work
from gputree.kernels.cpu.binned import bank
from gputree.kernels.cpu.binned.search import capacity_for, search_histograms
from gputree.kernels.cpu.step import is_worth_making
from gputree.kernels.cpu.workspace import Categories, Data, Rows, Scratch
from gputree.kernels.jit import crew
from gputree.kernels.jit.numba_internals import large_section, section
from gputree.kernels.records import make_children
from gputree.kernels.ties import CUTOFF, FEATURE, LEFT_WEIGHT, MIDDLE, forget, offer

START, LOAD, FILL, SEARCH, PARTITION, DONE = range(6)  # the phases of a ``Job``
CALL_ITEMS = 1 << 13  # between returns to Python, which hears Ctrl-C


def advance(
    plan: Plan, data: Data, work: Work, rows: tuple[Rows, Rows], scratch: Scratch,
    categories: Categories | None, buffers: Buffers, worker: int,
) -> bool:  # fmt: skip
    """Worker 0 leads, and returns whether the tree is done. The others return once there is nothing to do."""
    job, n_items = work.job[0], 0
    while True:
        item = crew.take(work.board, worker == 0)
        if item >= 0:
            _do_item(plan, data, work, rows, scratch, categories, buffers, item, worker)
            crew.finish(work.board)
        elif worker or job.phase == DONE or n_items > CALL_ITEMS:
            return job.phase == DONE
        else:
            count = _next_step(plan, data, work, rows, scratch, categories)
            n_items += count
            crew.post(work.board, count)


@section
def _do_item(
    plan: Plan, data: Data, work: Work, rows: tuple[Rows, Rows], scratch: Scratch,
    categories: Categories | None, buffers: Buffers, item: int, worker: int,
) -> None:  # fmt: skip
    job = work.job[0]
    if job.phase == LOAD:
        summary.load_rows(work, item, worker)
    elif job.phase == FILL:
        _fill_group(work, buffers, item)
    elif job.phase == PARTITION:
        partition.send_chunk(data, work, buffers, item, worker)
    else:  # the searches are the longest items, so they come at both ends, around the chunks
        n_nodes, n_parts = job.n_nodes - job.first, work.found.shape[1]
        n_before, n_first = n_nodes * ((n_parts + 1) // 2), _n_chunks(work.nodes[job.first].size)
        chunk, n_chunks = item - n_before, _n_latest_chunks(work)
        if 0 <= chunk < n_chunks:
            side = int(chunk >= n_first)
            summary.sum_errors(work, job.first + side, chunk - side * n_first, work.findings[worker], side)
        else:
            part, side = divmod(item - n_chunks * (chunk >= 0), n_nodes)
            own = rows[work.nodes[job.first].depth & 1]
            _search_part(plan, data, work, own, scratch, categories, side, part)


@section
def _next_step(
    plan: Plan, data: Data, work: Work, rows: tuple[Rows, Rows], scratch: Scratch,
    categories: Categories | None,
) -> int:  # fmt: skip
    """Conclude the last step, and prepare another. Returns its number of items."""
    job = work.job[0]
    if job.phase == START:
        job.phase, job.n_nodes, job.n_spare = LOAD, 1, len(work.spare)
        for histogram in range(len(work.spare)):
            work.spare[histogram] = histogram
        summary.forget_findings(work)
        return _n_chunks(job.size)
    if job.phase in (LOAD, PARTITION):
        job.phase = FILL
        any_open = _make_nodes(plan, data, work, categories)
        return len(work.group_starts) - 1 if any_open else 0
    if job.phase == FILL:
        job.phase = SEARCH
        return (job.n_nodes - job.first) * work.found.shape[1] + _n_latest_chunks(work)
    _settle_nodes(plan, work)
    if job.n_waiting and job.n_nodes != 2 * plan.max_leaves - 1:
        job.phase, job.parent, job.first = PARTITION, _next_split(plan, work), job.n_nodes
        record, best = work.nodes[job.parent], work.best[job.parent]
        job.smaller = job.first + (2 * best[LEFT_WEIGHT] > work.states[job.parent].weight)
        partition.make_room(work)
        summary.forget_findings(work)
        if categories is not None and data.n_categories[int(best[FEATURE])]:
            subsets.choose_sides(plan, data, work, rows[record.depth & 1], scratch, categories)
        else:
            partition.choose_sides(data, work)
        return _n_chunks(record.size)
    job.phase = DONE
    _number_nodes(work)
    return 0


@section
def _n_chunks(n_rows: int) -> int:
    return (n_rows + CHUNK - 1) // CHUNK


@section
def _n_latest_chunks(work: Work) -> int:
    job = work.job[0]
    return _n_chunks(work.nodes[job.first].size) + (job.first > 0) * _n_chunks(
        work.nodes[job.n_nodes - 1].size
    )


@section
def _make_nodes(plan: Plan, data: Data, work: Work, categories: Categories | None) -> bool:
    """Summarise the root, or the children of a split. Returns whether any is to be searched."""
    job, branches = work.job[0], work.branches
    weight, left_weight = job.weight, job.weight
    if job.first:
        record, best, parent = work.nodes[job.parent], work.best[job.parent], branches[job.parent]
        partition.describe(plan, data, work)
        if categories is not None and data.n_categories[record.feature]:
            subsets.list_subset(work, categories)
        children = work.nodes[job.first : job.first + 2][::-1]
        make_children(record, data.directions[record.feature], best[MIDDLE], children, 0)
        larger = branches[2 * job.first + 1 - job.smaller]
        larger.mark, larger.histogram, parent.left_child = parent.mark, parent.histogram, job.first
        weight, left_weight = work.states[job.parent].weight, int(best[LEFT_WEIGHT])
        job.n_nodes += 2
    job.n_spare -= 1
    branches[job.smaller].mark, branches[job.smaller].histogram = job.smaller, work.spare[job.n_spare]
    any_open = False
    for number in range(job.first, job.n_nodes):
        side, node = number - job.first, work.states[number]
        summary.summarise(plan, work, number, side, weight - left_weight if side else left_weight)
        node.is_open &= job.n_nodes != 2 * plan.max_leaves - 1
        any_open |= node.is_open != 0
    return any_open


@section
def _fill_group(work: Work, buffers: Buffers, item: int) -> None:
    job, bundles, first = work.job[0], work.bundles, work.group_starts[item]
    record, count = work.nodes[job.smaller], work.group_starts[item + 1] - first
    histogram = work.branches[job.smaller].histogram
    own, limits = work.bank[histogram], work.limits[histogram]
    start, stop = record.start, record.start + record.size
    order, steps = work.order[record.depth & 1, start:stop], work.steps[record.depth & 1, start:stop]
    bank.fill(
        buffers.bins, bundles.by_row, first, count, order, steps, work.weights, job.weight_bits, buffers.pairs
    )
    parent = work.bank[work.branches[job.parent].histogram] if job.first else own[:0]
    for lane in range(count):
        bank.deposit(bundles, first + lane, buffers.bins[lane * bank.BUNDLE_WORDS :], own, limits, parent)


@large_section
def _search_part(
    plan: Plan, data: Data, work: Work, rows: Rows, scratch: Scratch, categories: Categories | None,
    side: int, part: int,
) -> None:  # fmt: skip
    """The first part also covers the categories."""
    job, best = work.job[0], work.found[side, part]
    number, ordered = job.first + side, work.ordered
    branch, node, totals = work.branches[number], work.states[number], work.totals[number]
    banked = bank.Banked(
        work.bundles, work.bank[branch.histogram], work.limits[branch.histogram], work.row_steps,
        work.weights, work.marks, branch.mark, job.step, job.weight_bits, branch.total, branch.lowest,
    )  # fmt: skip
    done, last = work.part_starts[part], work.part_starts[part + 1]
    capacity = capacity_for(scratch, node)
    forget(best)
    if not node.is_open:
        return
    while done < last:
        done += search_histograms(
            data, rows, scratch, node, totals, best, ordered[done:last], 0, capacity, banked
        )
    if categories is not None and part == 0:
        best[CUTOFF] = max(best[CUTOFF], node.cutoff)
        subsets.search_categories(plan, data, work, rows, scratch, categories, number, best)


@section
def _settle_nodes(plan: Plan, work: Work) -> None:
    """Each of the latest nodes waits to be split, or is a leaf and gives up its histogram."""
    job = work.job[0]
    for number in range(job.first, job.n_nodes):
        side, node, best = number - job.first, work.states[number], work.best[number]
        summary.set_impurity(work, number, side)
        forget(best)
        for part in range(work.found.shape[1]):
            offer(best, node, work.found[side, part], 1.0)
        if best[FEATURE] >= 0 and is_worth_making(plan, work.nodes[number], node, best, float(job.weight)):
            work.waiting[job.n_waiting], job.n_waiting = number, job.n_waiting + 1
        else:
            work.spare[job.n_spare], job.n_spare = work.branches[number].histogram, job.n_spare + 1


@section
def _next_split(plan: Plan, work: Work) -> int:
    """The latest node, or under a leaf budget the one with the largest decrease, and then the leftmost."""
    job, waiting = work.job[0], work.waiting
    job.n_waiting = chosen = job.n_waiting - 1
    for at in range(job.n_waiting if plan.max_leaves else 0):
        rival, leader = work.nodes[waiting[at]], work.nodes[waiting[chosen]]
        if (rival.decrease, leader.start) > (leader.decrease, rival.start):
            chosen = at
    number, waiting[chosen] = waiting[chosen], waiting[job.n_waiting]
    return number


@large_section
def _number_nodes(work: Work) -> None:
    """Depth first. Also gives each row its leaf."""
    stack, height = work.waiting, 1
    stack[0] = 0
    for position in range(work.job[0].n_nodes):
        height -= 1
        work.depth_first[position] = stack[height]
        branch = work.branches[stack[height]]
        if branch.left_child:
            stack[height], stack[height + 1], height = branch.left_child + 1, branch.left_child, height + 2
        else:
            work.leaf_of[branch.mark] = position
    leaves, leaf_of, marks = work.leaves, work.leaf_of, work.marks
    for row in range(len(marks)):
        leaves[row] = leaf_of[marks[row]]
