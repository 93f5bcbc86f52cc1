"""A brute-force judge of fitted trees, in exact arithmetic. It imports nothing from gputree.

It never grows a tree. It routes the training rows through the one it is given and, at each node, scores
every possible split from scratch, so it accepts any way of breaking a tie and nothing else.

Weights and targets become Python integers, and everything derived from them is a Fraction. Only logarithms
are rounded, to 50 digits. Floating point cannot settle a comparison that is closer than TOLERANCE, so such
a split is *doubtful*: the tree may take it or ignore it.
"""

import math
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate, combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse

TOLERANCE = Fraction(1, 10**12)
WEIGHT_RESOLUTION = Fraction(1, 2**51)  # times a node's rows and its heaviest weight
EXHAUSTIVE_CATEGORIES, MOST_ENUMERATED, FEW_LABELS, LONG_LIST = 8, 12, 16, 64
CREDIT_TOLERANCE = Fraction(1, 10**7)  # of a node's loss
SMALLEST = Fraction(math.ulp(0.0))
NO, DOUBTFUL, YES = range(3)  # ordered, so that min() is "and"
NOTHING = -math.inf  # the gain of having no split


class WrongTree(AssertionError):
    pass


def require(condition, node, complaint):
    if not condition:
        raise WrongTree(f"node {node}: {complaint}")


@lru_cache(maxsize=2**16)
def log(top, bottom=1):
    """The natural logarithm of top / bottom, with 50 good digits even when the ratio is next to 1."""
    leading_zeros = max(0, bottom.bit_length() - abs(top - bottom).bit_length()) // 3
    context = Context(prec=50 + leading_zeros)
    return Fraction(context.ln(context.divide(Decimal(top), Decimal(bottom))))


def as_integers(numbers):
    """Return coprime integers and the unit that they count."""
    exact = [Fraction(float(number)) for number in numbers]
    denominator = math.lcm(*(number.denominator for number in exact))
    integers = [int(number * denominator) for number in exact]
    divisor = math.gcd(*integers) or 1
    return [integer // divisor for integer in integers], Fraction(divisor, denominator)


def medians(tally, slack=0):
    """The least and greatest targets with at most half of the weight, plus slack, on either side."""
    total, below, found = sum(tally.values()), 0, []
    for y in sorted(tally):
        if 2 * max(below, total - below - tally[y]) - total <= slack:
            found.append(y)
        below += tally[y]
    return found[0], found[-1]


def gini(tally, total):
    return Fraction(sum(weight * (total - weight) for weight in tally.values()), total**2)


def entropy(tally, total):
    return sum(weight * log(total, weight) for weight in tally.values()) / log(2) / total


def squared_error(tally, total):
    amount, squares = (sum(weight * y**power for y, weight in tally.items()) for power in (1, 2))
    return Fraction(squares * total - amount**2, total**2)


def poisson(tally, total):
    amount = sum(weight * y for y, weight in tally.items())
    return (
        sum(weight * y * log(y) for y, weight in tally.items() if y) - amount * log(amount, total)
    ) / total


def absolute_error(tally, total):
    median, _ = medians(tally)
    return Fraction(sum(weight * abs(y - median) for y, weight in tally.items()), total)


class Impurity(NamedTuple):
    of: Callable  # (the weight of each distinct target, their total), all integers
    degree: int = 0  # it scales as this power of the targets; zero for classes
    worst: Callable = lambda spread, largest: 64  # the most that a row can lose, given the targets' range


IMPURITIES = {
    "gini": Impurity(gini, worst=lambda spread, largest: 2),
    "entropy": Impurity(entropy),
    "squared_error": Impurity(squared_error, 2, lambda spread, largest: spread**2),
    "poisson": Impurity(poisson, 1, lambda spread, largest: 64 * largest),
    "absolute_error": Impurity(absolute_error, 1, lambda spread, largest: spread),
}
ALIASES = {"log_loss": "entropy", "friedman_mse": "squared_error"}


class Targets:
    """The weight, loss and prediction of any list of rows. A loss is impurity times weight."""

    def __init__(self, y, criterion, sample_weight=None):
        y = np.asarray(y).reshape(len(y), -1)
        self.criterion = ALIASES.get(criterion, criterion)
        self.measure = IMPURITIES[self.criterion]
        self.classifies = not self.measure.degree
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        self.weights, self.weight_unit = as_integers(weights)
        self.rows = [row for row, weight in enumerate(self.weights) if weight > 0]
        self.whole = sum(self.weights) < 2**32  # sums of weights need no rounding, so ties are binding
        # The rows that a unit of weight stands for, if weights count as repeated rows.
        self.repeats = int(self.weight_unit) if self.weight_unit.denominator == 1 else int(1 in self.weights)
        self.repeats = 1 if max(self.weights) == 1 else self.repeats
        self.repeats *= sum(self.weights) * self.repeats <= max(2**20, 64 * len(y))
        if self.classifies:
            self.outputs = [(np.unique(column, return_inverse=True)[1].tolist(), 1) for column in y.T]
        else:
            self.outputs = [as_integers(column) for column in y.T]

    def weight(self, rows):
        return sum(self.weights[row] for row in rows)

    def tally(self, rows, column):
        """The weight of each distinct target."""
        tally = {}
        for row in rows:
            tally[column[row]] = tally.get(column[row], 0) + self.weights[row]
        return tally

    def pure(self, rows):
        return all(len(self.tally(rows, column)) == 1 for column, _ in self.outputs)

    def loss(self, rows):
        losses = [self.output_loss(self.tally(rows, column), unit) for column, unit in self.outputs]
        return sum(losses) / len(losses)

    def output_loss(self, tally, unit):
        total = sum(tally.values())
        if len(tally) == 1:
            return Fraction(0)
        return self.measure.of(tally, total) * (total * unit**self.measure.degree)

    def means(self, rows):
        total = self.weight(rows)
        return [
            unit * Fraction(sum(self.weights[row] * column[row] for row in rows), total)
            for column, unit in self.outputs
        ]

    def predictions(self, rows):
        """For each output, the range of right answers. Of two classes, it is the second one's share."""
        if self.criterion != "absolute_error":
            return [(mean, mean) for mean in self.means(rows)]
        ranges = []
        for column, unit in self.outputs:
            slack = 0 if self.whole else TOLERANCE * self.weight(rows)
            low, high = (unit * y for y in medians(self.tally(rows, column), slack))
            ranges.append(((low + high) / 2,) * 2 if self.whole else (low, high))
        return ranges

    def slack(self, rows):
        """How far the gain of a split of these rows may fall short."""
        if self.criterion == "poisson":
            return TOLERANCE * self.weight(rows) * sum(self.means(rows)) / len(self.outputs)
        return TOLERANCE * self.loss(rows)

    def weight_slack(self, rows):
        """What more it may lose when some weights are too light for the search to resolve to TOLERANCE."""
        weights = [self.weights[row] for row in rows]
        step = WEIGHT_RESOLUTION * len(rows) * max(weights)
        if self.whole or step <= TOLERANCE * min(weights):
            return 0
        values = [[unit * column[row] for row in rows] for column, unit in self.outputs]
        spread = max(max(output) - min(output) for output in values)
        return 2 * len(rows) * step * self.measure.worst(spread, max(map(max, values)))

    def channels(self, row):
        """A row's target as a point: its outputs, or the indicators of its classes."""
        if self.classifies:
            return [
                int(column[row] == label) for column, _ in self.outputs for label in range(max(column) + 1)
            ]
        return [column[row] * unit for column, unit in self.outputs]

    def explained_and_chance(self, groups, has_few_labels):
        """The share of the variation that lies between the groups, and what it would be by chance."""
        rows, weights = [row for group in groups for row in group], self.weights
        points, total = {row: np.array(self.channels(row), object) for row in rows}, self.weight(rows)

        def mean(members):
            return sum(points[row] * Fraction(weights[row], self.weight(members)) for row in members)

        centre, by_median = mean(rows), self.criterion == "absolute_error"
        squares = {row: 1 if by_median else sum((points[row] - centre) ** 2) for row in rows}
        repeats = self.repeats and has_few_labels
        pulls = {row: weights[row] ** (1 if repeats else 2) * squares[row] for row in rows}
        variation, count = sum(pulls.values()), self.weight if repeats else len
        between = [
            self.weight(group) ** 2 * sum((mean(group) - centre) ** 2) / count(group) for group in groups
        ]
        if repeats:
            return sum(between) / variation, Fraction(len(groups) - 1, total * self.repeats - 1)
        alone = sum(
            pulls[row] * Fraction(len(rows) - len(group), len(group)) for group in groups for row in group
        )
        chance = (
            alone
            / variation
            / (len(rows) - 1)
            * (Fraction(variation * len(rows), total**2) if by_median else 1)
        )
        return sum(between) / variation, min(chance, 1)

    def impurity(self, rows):
        return self.loss(rows) / self.weight(rows)

    def gain(self, left, right):
        """The fall in impurity, as a textbook gives it."""
        return (self.loss(left + right) - self.loss(left) - self.loss(right)) / self.weight(left + right)


def threshold_splits(x, rows):
    """Every (left, right) that a threshold and a side for missing values can make."""
    missing = [row for row in rows if math.isnan(x[row])]
    present = [row for row in rows if not math.isnan(x[row])]
    for value in sorted({x[row] for row in present})[:-1]:
        left, right = [row for row in present if x[row] <= value], [row for row in present if x[row] > value]
        yield left, right + missing
        if missing:
            yield left + missing, right
    if missing and present:
        yield present, missing


def by_category(x, rows):
    groups = {}
    for row in rows:
        groups.setdefault(None if math.isnan(x[row]) else x[row], []).append(row)
    return list(groups.values())


def subset_splits(groups, largest):
    """Every (left, right) with up to ``largest`` groups on the left, mirror images aside."""
    for size in range(1, min(largest, len(groups) // 2) + 1):
        for chosen in combinations(groups, size):
            if 2 * size < len(groups) or chosen[0] is groups[0]:
                yield (
                    [row for group in chosen for row in group],
                    [row for group in groups if group not in chosen for row in group],
                )


class Node(NamedTuple):
    index: int
    rows: list
    depth: int
    bounds: tuple  # the least and greatest predictions that monotonic constraints leave


class Judge:
    def __init__(self, model, X, y, sample_weight=None):
        self.model, self.tree, self.params = model, model.tree_, model.get_params()
        self.X = X
        self.columns = np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=float).T.tolist()
        self.targets = Targets(y, self.params["criterion"], sample_weight)
        self.total = self.targets.weight(self.targets.rows)
        listed = self.params.get("categorical_features")
        self.categorical = listed if isinstance(listed, list) else []
        self.random = self.params["splitter"] == "random"
        self.signs = self.params["monotonic_cst"] or [0] * len(self.columns)
        self.min_split, self.min_leaf = (
            size if isinstance(size, int) else math.ceil(size * len(y))
            for size in (self.params["min_samples_split"], self.params["min_samples_leaf"])
        )
        self.min_weight = Fraction(self.params["min_weight_fraction_leaf"]) * self.total
        self.min_gain = Fraction(self.params["min_impurity_decrease"]) * self.total
        drawn, width = self.params["max_features"], len(self.columns)
        named = {None: width, "sqrt": math.isqrt(width), "log2": width.bit_length() - 1}
        self.n_drawn = max(1, int(drawn * width) if isinstance(drawn, float) else named.get(drawn, drawn))
        self.penalty = 0 if self.random else Fraction(self.params.get("category_penalty", 0))
        self.nodes = []  # depth first, left before right

    def reaches(self, amount, limit, slack):
        if amount == limit and self.targets.whole:
            return YES
        return DOUBTFUL if abs(amount - limit) <= slack else YES if amount > limit else NO

    def allowed(self, node, feature, left, right):
        """Whether the rules let a split make these two children."""
        targets = self.targets
        if min(len(left), len(right)) < self.min_leaf:
            return NO
        if targets.criterion == "poisson":  # a split may not bring a predicted rate down to zero
            zeros = [[mean == 0 for mean in targets.means(side)] for side in (left, right)]
            if zeros[0] != zeros[1]:
                return NO
        lighter = min(targets.weight(left), targets.weight(right))
        verdict = self.reaches(lighter, self.min_weight, TOLERANCE * self.min_weight)
        if self.signs[feature]:
            lower, upper = (targets.predictions(side)[0] for side in (left, right)[:: self.signs[feature]])
            column, unit = targets.outputs[0]
            slack = TOLERANCE * unit * max(abs(column[row]) for row in node.rows)
            chain = [(node.bounds[0],) * 2, lower, upper, (node.bounds[1],) * 2]
            for below, above in combinations(chain, 2):
                if below[0] > above[1] + slack:
                    return NO
                if below[1] > above[0] - slack:
                    verdict = min(verdict, DOUBTFUL)
        return verdict

    def subsets_are_optimal(self, groups):
        targets = self.targets
        one_number = len(targets.outputs) == 1 and not (targets.classifies and max(targets.outputs[0][0]) > 1)
        one_number = one_number and targets.criterion != "absolute_error"
        any_size = self.min_leaf == 1 and self.min_weight == 0
        starved = targets.criterion == "poisson" and any(0 in targets.means(group) for group in groups)
        return len(groups) <= EXHAUSTIVE_CATEGORIES or (one_number and any_size and not starved)

    def promised_gain(self, node, feature, loss):
        """The gain that a search of this feature must reach."""
        x, best = self.columns[feature], not self.random
        if feature in self.categorical:
            groups = by_category(x, node.rows)
            best = best and self.subsets_are_optimal(groups)
            splits = subset_splits(groups, len(groups) if best else 1)
            if best and len(groups) > MOST_ENUMERATED:  # the shorter lists bear out this shortcut
                groups.sort(key=self.targets.means)
                rows = [row for group in groups for row in group]
                splits = ((rows[:cut], rows[cut:]) for cut in accumulate(map(len, groups[:-1])))
        else:
            splits = threshold_splits(x, node.rows)
        if not best:  # any split may come up, so one is promised only if none can be refused
            return 0 if {self.allowed(node, feature, *split) for split in splits} == {YES} else NOTHING
        gains = (
            loss - self.targets.loss(left) - self.targets.loss(right)
            for left, right in splits
            if self.allowed(node, feature, left, right) == YES
        )
        return max(gains, default=NOTHING)

    def is_charged(self, feature):
        return self.penalty and feature in self.categorical and self.n_labels(feature) > 2

    def n_labels(self, feature):
        return len({x for x in self.columns[feature] if not math.isnan(x)})

    def merit(self, node, feature, gain, loss):
        """A gain less its charge. A long list that does not beat chance is promised nothing."""
        if gain == NOTHING or not self.is_charged(feature):
            return gain
        n_labels, groups = self.n_labels(feature), by_category(self.columns[feature], node.rows)
        explained, chance = self.targets.explained_and_chance(groups, n_labels <= FEW_LABELS)
        if self.targets.criterion == "absolute_error":
            explained = gain / loss
        charge = self.penalty * chance * Fraction(n_labels - 2, n_labels - 1)
        if explained > charge:
            return gain * (1 - charge / explained)
        return NOTHING if n_labels > LONG_LIST else 0

    def may_split(self, node):
        shallow = node.depth < (self.params["max_depth"] or math.inf)
        return shallow and len(node.rows) >= self.min_split and not self.targets.pure(node.rows)

    def goes_left(self, index, value):
        tree, feature = self.tree, self.tree.feature[index]
        missing_left = bool(tree.missing_go_to_left[index])
        if math.isnan(value):
            return missing_left
        if feature not in self.categorical:
            return value <= tree.threshold[index]
        labels = self.model.schema_.columns[feature].categories
        return missing_left != any(labels[code] == value for code in tree.categories(index))

    def children(self, node):
        tree, feature = self.tree, self.tree.feature[node.index]
        indices = int(tree.children_left[node.index]), int(tree.children_right[node.index])
        sides = [], []
        for row in node.rows:
            sides[not self.goes_left(node.index, self.columns[feature][row])].append(row)
        require(all(sides), node.index, "a child is empty")
        bounds = [node.bounds, node.bounds]
        if self.signs[feature]:
            middle = sum(Fraction(tree.value[index, 0, -1]) for index in indices) / 2
            bounds = [(node.bounds[0], middle), (middle, node.bounds[1])][:: self.signs[feature]]
        return [Node(indices[side], sides[side], node.depth + 1, bounds[side]) for side in (0, 1)]

    def check_statistics(self, node):
        tree, targets, (index, rows, _, (floor, ceiling)) = self.tree, self.targets, node
        weight = targets.weight(rows)

        def check(name, stored, low, high, slack):
            close = math.isfinite(stored) and low - slack <= Fraction(stored) <= high + slack
            require(close, index, f"{name} is {float(stored)!r}, not {float(low)!r}")

        require(tree.n_node_samples[index] == len(rows), index, f"row count is not {len(rows)}")
        exact = weight * targets.weight_unit
        check("weight", tree.weighted_n_node_samples[index], exact, exact, TOLERANCE * exact)
        exact = targets.impurity(rows)
        slack = (
            0 if targets.pure(rows) else 1000 * TOLERANCE * exact + targets.slack(rows) / weight + SMALLEST
        )
        check("impurity", tree.impurity[index], exact, exact, slack)
        for output, (column, unit) in enumerate(targets.outputs):
            tally, stored = targets.tally(rows, column), tree.value[index, output]
            if targets.classifies:
                shares = [Fraction(tally.get(code, 0), weight) for code in range(len(stored))]
                clipped = min(max(shares[-1], floor), ceiling)
                if any(self.signs):
                    shares = [1 - clipped, clipped][-len(shares) :]
                for share, value in zip(shares, stored, strict=True):
                    slack = TOLERANCE * (1 if any(self.signs) else share) + (SMALLEST if share else 0)
                    check("value", value, share, share, slack)
                continue
            low, high = (min(max(end, floor), ceiling) for end in targets.predictions(rows)[output])
            slack = 0
            if len(tally) > 1 or any(self.signs):
                spread = sum(share * abs(y * unit - low) for y, share in tally.items()) / weight
                slack = 4 * Fraction(math.ulp(low)) + TOLERANCE * spread
            check("value", stored[0], low, high, slack)

    def neighbours(self, node, left, right):
        """The largest value sent left and the smallest sent right, which is infinite if there is none."""
        x = self.columns[self.tree.feature[node.index]]
        left, right = ([x[row] for row in side.rows if not math.isnan(x[row])] for side in (left, right))
        require(left, node.index, "only missing values go left")
        return max(left), min(right, default=math.inf)

    def check_rule(self, node, left, right):
        tree, index = self.tree, node.index
        feature, threshold = tree.feature[index], tree.threshold[index]
        missing_left = tree.missing_go_to_left[index]
        if not any(math.isnan(self.columns[feature][row]) for row in node.rows):
            weights = [self.targets.weight(side.rows) for side in (left, right)]
            go_right = self.reaches(weights[1], weights[0], TOLERANCE * weights[0])
            require(go_right != (YES if missing_left else NO), index, "missing values follow the wrong child")
        if feature in self.categorical:
            require(math.isnan(threshold), index, "a subset split has a threshold")
            named = {self.columns[feature][row] for row in (right if missing_left else left).rows}
            require(len(tree.categories(index)) == len(named), index, "it lists an absent category")
            return
        low, high = self.neighbours(node, left, right)
        if high == math.inf:
            require(threshold == math.inf, index, f"threshold is {threshold!r}, not infinite")
        elif not self.random:
            middle = (Fraction(low) + Fraction(high)) / 2
            right = threshold == (float(middle) if float(middle) < high else low)
            right = right or abs(Fraction(threshold) - middle) <= SMALLEST
            require(right, index, f"threshold {threshold!r} is not the midpoint of {low!r} and {high!r}")

    def check_growth(self):
        """Check every node against the rules of growth. This much holds for scikit-learn's trees too."""
        tree, targets, limit = self.tree, self.targets, self.params["max_leaf_nodes"] or math.inf
        require(tree.n_leaves <= limit, 0, "too many leaves")
        gains, stack = {}, [Node(0, targets.rows, 0, (-math.inf, math.inf))]
        while stack:
            node = stack.pop()
            self.nodes.append(node)
            self.check_statistics(node)
            index, loss = node.index, targets.loss(node.rows)
            slack = targets.slack(node.rows) + targets.weight_slack(node.rows)
            features = range(len(self.columns))
            own_slack, promised_gains = slack, [NOTHING] * len(features)
            if any(map(self.is_charged, features)):  # weights too light to resolve blur the charge entirely
                slack += loss if targets.weight_slack(node.rows) else CREDIT_TOLERANCE * loss
            if self.may_split(node):
                promised_gains = [self.promised_gain(node, feature, loss) for feature in features]
            promised = [self.merit(node, *claim, loss) for claim in enumerate(promised_gains)]
            # The unluckiest draw of features still reaches this; if none of them splits, another does.
            owed = max(sorted(promised)[: self.n_drawn])
            owed = max(owed, min(0, max(promised)))
            if tree.children_left[index] < 0:
                due = owed > NOTHING and (
                    not self.min_gain or self.reaches(owed, self.min_gain, slack) == YES
                )
                require(not due or tree.n_leaves == limit, index, "this leaf should have been split")
                gains[index] = (owed - slack if due else NOTHING, math.inf)
                continue
            require(self.may_split(node), index, "this node should be a leaf")
            left, right = self.children(node)
            feature = tree.feature[index]
            require(self.allowed(node, feature, left.rows, right.rows), index, "the split is not allowed")
            gain = loss - targets.loss(left.rows) - targets.loss(right.rows)
            shortfall = promised_gains[feature] - gain - own_slack
            if self.is_charged(feature):
                credit = Fraction(tree.credit[index])
                gain, credited = max(0, self.merit(node, feature, gain, loss)), gain * credit
                require(abs(gain - credited) <= slack, index, f"the credit is not {float(credit)}")
            require(self.reaches(gain, self.min_gain, slack), index, "the gain is too small")
            if (shortfall := max(shortfall, owed - gain - slack)) > 0:
                require(False, index, f"not optimal, by {float(shortfall / loss):.3g} of the impurity")
            self.check_rule(node, left, right)
            gains[index] = (gain - slack, gain + slack)
            stack += [right, left]
        require(tree.node_count == len(self.nodes), 0, "some nodes are unreachable")
        require(tree.max_depth == max(node.depth for node in self.nodes), 0, "max_depth is wrong")
        self.check_best_first(gains)

    def check_best_first(self, gains):
        """No leaf may wait behind splits that are all better than one that was taken on another branch."""
        waiting, weakest = {}, {}  # per subtree: its best claim to another split, and its worst split
        for node in reversed(self.nodes):
            index = node.index
            left, right = self.tree.children_left[index], self.tree.children_right[index]
            waiting[index], weakest[index] = gains[index]
            if left >= 0:
                fair = waiting[left] <= weakest[right] and waiting[right] <= weakest[left]
                require(fair, index, "growth was not best first")
                waiting[index] = min(waiting[index], max(waiting[left], waiting[right]))
                weakest[index] = min(weakest[index], weakest[left], weakest[right])

    def check_layout(self):
        """Check what gputree adds: the order of the nodes, their gaps and their lists of categories."""
        tree = self.tree
        for position, node in enumerate(self.nodes):
            index = node.index
            require(index == position, index, "nodes are not numbered depth first")
            codes = tree.categories(index).tolist()
            if tree.children_left[index] < 0:
                marks = tree.children_left, tree.children_right, tree.feature, tree.threshold
                require([mark[index] for mark in marks] == [-1, -1, -2, -2], index, "a leaf has a rule")
            gap = math.nan, math.nan
            if tree.feature[index] in self.categorical:
                require(codes == sorted(set(codes)), index, "categories are out of order")
            else:
                require(not codes, index, "it has categories")
                if tree.children_left[index] >= 0:
                    gap = self.neighbours(node, *self.children(node))
            right = np.array_equal(tree.gap[index], gap, equal_nan=True)
            require(right, index, f"gap is {tree.gap[index]}, not {gap}")
            rows = node.rows if tree.children_left[index] >= 0 else ()
            any_missing = any(math.isnan(self.columns[tree.feature[index]][row]) for row in rows)
            require(tree.saw_missing[index] == any_missing, index, "it misreports missing values")

    def check_predictions(self):
        tree, leaves = self.tree, self.model.apply(self.X)
        for node in self.nodes:
            if tree.children_left[node.index] < 0:
                require((leaves[node.rows] == node.index).all(), node.index, "apply sends its rows elsewhere")
        if not self.targets.classifies:
            found, stored = self.model.predict(self.X).reshape(len(leaves), -1), tree.value[leaves, :, 0]
            require(np.array_equal(found, stored), 0, "predict differs from the leaves")
            return
        shares = self.model.predict_proba(self.X)
        for output, found in enumerate(shares if isinstance(shares, list) else [shares]):
            stored = tree.value[leaves, output, : found.shape[1]]
            require(np.array_equal(found, stored), 0, "predict_proba differs from the leaves")


def check_tree(model, X, y, sample_weight=None):
    """Raise WrongTree unless the fitted model is a right answer for this data and its own parameters."""
    judge = Judge(model, X, y, sample_weight)
    judge.check_growth()
    judge.check_layout()
    judge.check_predictions()
