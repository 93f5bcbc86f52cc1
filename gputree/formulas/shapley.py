"""Path-dependent SHAP values, as the integral of a gradient.

Let each feature of a row be known with probability t. A split follows the row if its feature is known, and
otherwise the training weight. So it sends the row left with some *chance*, and the tree has a mean value. A
feature's SHAP value is the derivative of that mean by the feature's own t, integrated from 0 to 1. That is a
polynomial of lower degree than a path has distinct features, so Gauss-Legendre quadrature is exact with half
as many points.

| Word | For one split |
|---|---|
| share | The part of its training weight that goes left |
| cover | The product of the shares on its path, over the earlier splits of the same feature |
| agrees | 1 if the row itself follows those earlier splits, and otherwise 0: then the feature is unknown |
| lean | What knowing the feature adds to the chance: agrees x (whether the row goes left - share) |
| reach | The probability of arriving at it |

Every number is a probability or a mean of leaves, and no cover is a divisor. So depth costs no precision.
"""

from gputree.formulas.elementwise import formula
from gputree.problem import Array


def product(left: Array, right: Array) -> Array:
    """``elementwise.times``, but one that a CPU's lanes do not fuse into a sum either."""
    return left * right


@formula
def follow(agrees: Array, goes_left: Array, share: Array) -> tuple[Array, Array, Array]:
    """Whether the row agrees with the left branch, and with the right one; and its lean."""
    left = agrees * goes_left
    return left, agrees - left, left - agrees * share


@formula
def descend(
    point: Array, weight: Array, reach: Array, cover: Array, share: Array, lean: Array
) -> tuple[Array, Array, Array, Array]:
    """At one point of the quadrature: the chance, its derivative times reach and weight, and both reaches."""
    inverse = 1.0 / (point + product(cover, 1.0 - point))
    chance = share + product(lean, point * inverse)  # by Bayes, the feature is known with point * inverse
    left = product(reach, chance)
    return chance, reach * (lean * (weight * cover * inverse * inverse)), left, reach - left


@formula
def ascend(chance: Array, slope: Array, left: Array, right: Array) -> tuple[Array, Array]:
    """From the children's means: the split's own, and its term of its feature's SHAP value."""
    difference = left - right
    return right + product(chance, difference), product(slope, difference)
