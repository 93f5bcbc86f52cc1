"""Randomness is a hash of the seed and the node's path, so it cannot depend on the order of work."""

from gputree.formulas.elementwise import formula, times, to_float, to_int, where
from gputree.formulas.splitting import N_VARIANTS
from gputree.problem import Array

SHUFFLE_ROUNDS = 7
LOW_32 = 0xFFFFFFFF
# What a hash is for. Features are numbered below these.
CHILD, SHUFFLE, THRESHOLD, MISSING_SIDE = 1 << 30, (1 << 30) + 2, 1 << 31, (1 << 31) + 1
BOOTSTRAP, SUBSAMPLE = (1 << 31) + 2, (1 << 31) + 5


@formula
def mix(key: Array, number: Array) -> Array:
    """A 32-bit hash of two 32-bit numbers, one-to-one in each. No step overflows an int64."""
    bits = (key + (number * 0x61C88647 & LOW_32)) & LOW_32
    bits = (bits ^ (bits >> 16)) * 0x21F0AAAD & LOW_32
    bits = (bits ^ (bits >> 15)) * 0x735A2D97 & LOW_32
    return bits ^ (bits >> 15)


def root_key(seed: int) -> int:
    return mix(seed & LOW_32, CHILD)


@formula
def child_key(node_key: Array, side: int) -> Array:
    return mix(node_key, CHILD + side)


@formula
def precedence(node_key: Array, feature: Array, variant: Array) -> Array:
    """Of equal scores the highest precedence wins: a random feature, and its first variant."""
    return mix(node_key, feature) * N_VARIANTS - variant


def draw_keys(seed: int) -> list[int]:
    """For a tree's bootstrap: two for ``drawn_row``, and one for ``drawn_share``."""
    return [mix(seed & LOW_32, BOOTSTRAP + number) for number in range(3)]


@formula
def drawn_row(key: Array, other_key: Array, number: Array, n_rows: Array) -> Array:
    """Uniform, from 64 bits. One ``mix`` alone would never repeat a value. ``n_rows`` is int64."""
    low = mix(other_key, number)
    return ((mix(key, number) ^ low) * n_rows + (low * n_rows >> 32)) >> 32


def subsample_key(seed: int, rows: Array) -> Array:
    """Distinct for distinct uint32 rows. A round of boosting takes those with the lowest."""
    return mix(mix(seed & LOW_32, SUBSAMPLE), rows)


def drawn_share(key: Array, number: Array) -> Array:
    """Uniform in [0, 1)."""
    return to_float(mix(key, number)) / 2.0**32


def shuffled(node_key: Array, numbers: Array, n_features: int, backwards: bool = False) -> Array:
    """The feature of each draw, or backwards, the draw of each feature."""
    steps = range(SHUFFLE_ROUNDS)
    for step in reversed(steps) if backwards else steps:
        numbers = shuffle_step(numbers, *shuffle_pivot(node_key, step, n_features), step, n_features)
    return numbers


@formula
def lateness(draw: Array, n_drawn: int) -> Array:
    """Zero for the draws that a node must try. Of the others, the earliest that can split wins."""
    return where(draw < n_drawn, 0, draw)


@formula
def shuffle_pivot(node_key: Array, step: int, n_features: int) -> tuple[Array, Array]:
    """A feature, and the key of the coins, for one step of the node's shuffle."""
    coins = mix(node_key, SHUFFLE + step)
    return (coins * n_features) >> 32, coins


@formula
def shuffle_step(number: Array, pivot: Array, coins: Array, step: int, n_features: int) -> Array:
    """Pair each number with its mirror image in ``pivot``, and swap each pair on a coin toss.

    Steps 0, 1, .. SHUFFLE_ROUNDS - 1 take the number of a draw to its feature without a list of all the
    features. Each step is its own inverse, so the same steps backwards take a feature to its draw.
    """
    mirror = pivot - number
    mirror += (mirror >> 63) & n_features  # shifts and masks, since a CPU would mispredict branches here
    if step == 0:  # always swapping makes each draw uniform
        return mirror
    distance = mirror - number
    higher = mirror - (distance & (distance >> 63))
    return number + distance * (((higher ^ coins) * 0x21F0AAAD >> 31) & 1)


@formula
def random_threshold(node_key: Array, feature: Array, low: Array, high: Array) -> Array:
    """Uniform in [low, high); ``low`` if they are equal."""
    share = times(to_float(mix(mix(node_key, feature), THRESHOLD)) + 0.5, 2.0**-32)
    threshold = times(low, 1.0 - share) + times(high, share)
    return where((threshold >= low) & (threshold < high), threshold, low)


@formula
def random_missing_left(node_key: Array, feature: Array, low: Array, high: Array) -> Array:
    """A coin toss, unless all the values go left and only the missing ones can go right."""
    return (mix(mix(node_key, feature), MISSING_SIDE) & 1 == 1) & (low < high)


@formula
def random_category_value(node_key: Array, feature: Array, code: Array) -> Array:
    """A distinct random number for each code, so that a random threshold picks a random subset."""
    return to_float(mix(mix(node_key, feature), to_int(where(code == code, code + 1.0, 0.0))))
