"""What moves one row's prediction, in words: for a forest or a booster, whose paths are too many to list."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gputree.export.conditions import count_shown, printable
from gputree.export.labels import cell_text, plain_classes, significant
from gputree.export.shap_explanation import ShapExplanation
from gputree.fitted import Fitted, classes_by_output
from gputree.formulas import losses

LARGEST = 5  # the contributions that are put into words
UNITS = {
    losses.LOG: "natural logarithms",
    losses.LOGIT: "log-odds",
    losses.HALF_LOGIT: "half log-odds",
    losses.SOFTMAX: "softmax scores",
}


@dataclass(frozen=True)
class ForestExplanation:
    """A row's prediction and its causes. With several outputs, all but ``conditions`` are lists."""

    prediction: Any
    probability: Any  # of the predicted class; None for regression
    base_value: Any  # the mean of that probability, or of the prediction, over the training rows
    contributions: Any  # SHAP values by feature name, largest first, without the zeros
    conditions: dict[str, str]  # the row's values in words, by feature name

    def __str__(self) -> str:
        fields = [self.prediction, self.probability, self.base_value, self.contributions]
        if not isinstance(self.contributions, list):
            return self._worded(*fields)
        fields[1] = self.probability or [None] * len(self.prediction)
        outputs = enumerate(zip(*fields, strict=True))
        return "\n".join(f"output {number}: {self._worded(*output)}" for number, output in outputs)

    __repr__ = __str__

    def _worded(self, prediction: Any, probability: Any, base: float, contributions: dict[str, float]) -> str:
        if probability is None:
            digits, outcome = 6, f"{significant(prediction, 6)}, against {significant(base, 6)}"
        else:
            chances = f"with probability {probability:.3g}, against {base:.3g}"
            digits, outcome = 3, f"{printable(prediction)} {chances}"
        return "\n".join([f"predicts {outcome} on average", *self._causes(contributions, digits)])

    def _causes(self, contributions: dict[str, float], digits: int) -> list[str]:
        ranked = list(contributions.items())
        n_shown = count_shown(len(ranked), LARGEST)
        causes = [(self.conditions[name], amount) for name, amount in ranked[:n_shown]]
        if rest := ranked[n_shown:]:
            causes.append((f"{len(rest):,} other features", sum(amount for _, amount in rest)))
        return [
            f"  {'lowered' if amount < 0 else 'raised'} {significant(abs(amount), digits)} by {cause}"
            for cause, amount in causes
        ]


@dataclass(frozen=True, repr=False)
class BoosterExplanation(ForestExplanation):
    """``base_value`` and ``contributions`` add up to ``score``, which is that of the predicted class."""

    score: float
    unit: str | None  # of those three; None if it is the target's own

    def __str__(self) -> str:
        if self.unit is None:
            return super().__str__()
        if self.probability is None:
            outcome = significant(self.prediction, 6)
        else:
            outcome = f"{printable(self.prediction)} with probability {self.probability:.3g}"
        score, base = significant(self.score, 3), significant(self.base_value, 3)
        lines = [f"predicts {outcome}", f"in {self.unit}, that is {score}, against {base} on average"]
        return "\n".join(lines + self._causes(self.contributions, 3))

    __repr__ = __str__


def explain_forest(model: Fitted, outputs: np.ndarray, shap: ShapExplanation) -> ForestExplanation:
    """From one row's predicted (outputs, max classes) and its SHAP values, on the host."""
    values, base = shap.values.reshape(len(shap.feature_names), -1), shap.base_values.reshape(-1)
    predictions: list[Any] = outputs[:, 0].tolist()
    channels, probabilities, first = list(range(len(outputs))), [], 0
    for output, labels in enumerate(classes_by_output(model)):
        best = int(outputs[output].argmax())
        predictions[output], channels[output] = plain_classes(labels)[best], first + best
        probabilities.append(float(outputs[output, best]))
        first += len(labels)
    contributions = [_ranked(shap.feature_names, values[:, channel]) for channel in channels]
    conditions, bases = _conditions(shap, values[:, channels].any(axis=1)), base[channels].tolist()
    if len(outputs) > 1:
        return ForestExplanation(predictions, probabilities or None, bases, contributions, conditions)
    probability = probabilities[0] if probabilities else None
    return ForestExplanation(predictions[0], probability, bases[0], contributions[0], conditions)


def explain_booster(
    model: Fitted, scores: np.ndarray, predicted: np.ndarray, shap: ShapExplanation
) -> BoosterExplanation:
    """From one row's scores, its classes' chances or (1,) prediction, and its SHAP values, on the host."""
    channel, sign, prediction, probability = int(scores.argmax()), 1.0, predicted.item(0), None
    for labels in classes_by_output(model):
        best = channel if len(scores) > 1 else int(scores[0] >= 0)
        sign = 1.0 if len(scores) > 1 or best else -1.0  # a lone score is the second class's
        prediction, probability = plain_classes(labels)[best], predicted.item(best)
    values = sign * shap.values.reshape(len(shap.feature_names), -1)[:, channel]
    base, score = (sign * each.item(channel) + 0.0 for each in (shap.base_values, scores))
    contributions, conditions = _ranked(shap.feature_names, values), _conditions(shap, values != 0)
    return BoosterExplanation(
        prediction, probability, base, contributions, conditions, score, UNITS.get(model._link)
    )


def _conditions(shap: ShapExplanation, matters: np.ndarray) -> dict[str, str]:
    conditions = {}
    for feature in np.flatnonzero(matters).tolist():
        name, column = shap.feature_names[feature], shap.schema_.columns[feature]
        number = float(shap.data[0, feature])
        verb = "is" if np.isnan(number) or column.kind == "boolean" else "="
        conditions[name] = f"{printable(name)} {verb} {cell_text(column, number)}"
    return conditions


def _ranked(names: list[str], values: np.ndarray) -> dict[str, float]:
    order = np.argsort(-np.abs(values), stable=True)[: np.count_nonzero(values)]
    return {names[feature]: values.item(feature) for feature in order.tolist()}
