"""The rule of MultiClassifier in plain Python, up to the class scores. See docs/classes.md."""

import math
from collections import Counter, defaultdict

import fastnb
from fastnb.kernels.abi.model_state import MULTICLASS_PARAMS as CONSTANTS


def compute_token_weights(message):
    tokens = Counter(
        token
        for token in fastnb.tokens(message, traits=True)
        if token.zone != "trait" or token.text.startswith("#opens")
    )
    return {token: 1 + math.log(frequency) for token, frequency in tokens.items()}


def get_kind_weight(token):
    if token.zone == "trait":
        return CONSTANTS.opening_weight
    return CONSTANTS.pair_weight if " " in token.text else 1


class MulticlassReference:
    def __init__(self, half_life=None):
        self.decay_factor = 0.5 ** (1 / half_life) if half_life else 1.0
        self.counts, self.weights = defaultdict(Counter), Counter()  # by label

    def compute_class_scores(self, message):
        sizes = {label: sum(counts.values()) + 20 for label, counts in self.counts.items()}
        mean_size = sum(sizes.values()) / max(len(sizes), 1)
        baseline = 1 / max(len(sizes), 2)
        scores, square_sum = dict.fromkeys(sizes, 0.0), 0.0
        for token, weight in compute_token_weights(message).items():
            counts = {
                label: self.counts[label][token] * (mean_size / size) ** CONSTANTS.balance
                for label, size in sizes.items()
            }
            if (total := sum(counts.values())) >= 1e-4:
                concentration = sum((count / total) ** 2 for count in counts.values())
                gain = math.sqrt(
                    max(concentration - baseline, 0) / (1 - baseline) + CONSTANTS.min_concentration
                )
                gain *= weight * get_kind_weight(token) * total / (total + CONSTANTS.shrinkage)
                smoothing = CONSTANTS.smoothing + CONSTANTS.relative_smoothing * total * baseline
                contributions = {
                    label: gain * math.log(1 + n / smoothing) for label, n in counts.items()
                }
                scores = {label: scores[label] + contributions[label] for label in scores}
                square_sum += max(contributions.values()) ** 2
        return {
            label: score / math.sqrt(CONSTANTS.base_variance + square_sum)
            for label, score in scores.items()
        }

    def learn(self, message, label, sample_weight=1):
        scores, token_weights = self.compute_class_scores(message), compute_token_weights(message)
        rival_scores = [score for other_label, score in scores.items() if other_label != label]
        margin = scores.get(label, 0) - max(rival_scores) if rival_scores else 0
        weight = 1 / (1 + math.exp((margin - CONSTANTS.margin) / CONSTANTS.temperature))
        weight *= sample_weight * (weight >= 0.03)
        if total_size := sum(sum(counts.values()) for counts in self.counts.values()):
            mean_length = total_size / sum(self.weights.values())
            weight *= (sum(token_weights.values()) / mean_length) ** -CONSTANTS.length_power
        counts = self.counts[label]
        for token in counts:
            counts[token] *= self.decay_factor
        counts.update(
            {token: weight * token_weight for token, token_weight in token_weights.items()}
        )
        self.weights[label] = self.weights[label] * self.decay_factor + weight
