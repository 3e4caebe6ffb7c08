"""Both rules in plain Python, as docs/rule.md specifies. Every count decays at every step."""

import math
from collections import defaultdict

import fastnb
from fastnb.kernels.abi.constants import MIN_SEEN_COUNT
from fastnb.kernels.abi.hyperparameters import ADAPTIVE_PARAMS
from fastnb.settings import RULES

LABELS = ("ham", "spam")
OTHER = {"ham": "spam", "spam": "ham"}


def clip(value, low, high):
    return min(max(value, low), high)


class BaseReference:
    """The state that both rules share: decaying counts and a ledger."""

    uses_traits, max_message_tokens = False, math.inf

    def __init__(self, half_life, alpha):
        self.decay_factor, self.alpha = 0.5 ** (1 / half_life) if half_life else 1.0, alpha
        self.counts = defaultdict(lambda: dict.fromkeys(LABELS, 0.0))
        self.message_totals = dict.fromkeys(LABELS, 0.0)
        self.token_totals = dict.fromkeys(LABELS, 0.0)
        self.ledger = {}  # message: its label, remaining weight and rule-specific fields

    def count_learned(self, label):
        return sum(entry["label"] == label for entry in self.ledger.values())

    def tokenise(self, message):
        return set(fastnb.tokens(message, traits=self.uses_traits))

    def learn(self, message, label, again=False):
        previous_entry = self.ledger.get(message)
        if not previous_entry or previous_entry["label"] != label:
            self.unlearn(message)
            self.learn_new(message, label)
        elif again:
            self.relearn(message, label)

    def unlearn(self, message):
        if message not in self.ledger:
            return False
        self.add_weight(message, -self.ledger[message]["weight"])
        del self.ledger[message]
        return True

    def decay_class(self, label):
        for counts in (self.message_totals, self.token_totals, *self.counts.values()):
            counts[label] *= self.decay_factor
        for entry in self.ledger.values():
            entry["weight"] *= self.decay_factor if entry["label"] == label else 1

    def add_weight(self, message, weight):
        entry, tokens = self.ledger[message], self.tokenise(message)
        entry["weight"] += weight
        for counts in (self.message_totals, *(self.counts[token] for token in tokens)):
            counts[entry["label"]] = max(counts[entry["label"]] + weight, 0.0)
        token_count = min(len(tokens), self.max_message_tokens)
        self.token_totals[entry["label"]] = max(
            self.token_totals[entry["label"]] + weight * token_count, 0.0
        )

    def get_known_counts(self, message):
        token_counts = ((token, self.counts[token]) for token in self.tokenise(message))
        return [
            (token, *counts.values())
            for token, counts in token_counts
            if sum(counts.values()) >= MIN_SEEN_COUNT
        ]


class CountsReference(BaseReference):
    def __init__(self, half_life=None, alpha=1.0):
        super().__init__(half_life, alpha)

    def relearn(self, message, label):
        self.unlearn(message)
        self.learn_new(message, label)

    def learn_new(self, message, label):
        self.decay_class("ham")
        self.decay_class("spam")
        self.ledger[message] = {"label": label, "weight": 0.0}
        self.add_weight(message, 1.0)

    def score(self, message):
        alpha = self.alpha
        ham_total = self.message_totals["ham"]
        spam_total = self.message_totals["spam"]
        score = math.log((spam_total + alpha) / (ham_total + alpha))
        for _, ham, spam in self.get_known_counts(message):
            score += math.log((spam + alpha) / (spam_total + 2 * alpha))
            score -= math.log((ham + alpha) / (ham_total + 2 * alpha))
        return score


ZONES = ("alternative", "body", "header", "subject", "markup", "link", "attachment", "form")
ZONE_WEIGHTS = dict(zip(ZONES, ADAPTIVE_PARAMS.buffers["zone_weights"].view, strict=True))
ORIGIN_ZONES = ("header", "markup", "link", "attachment", "form")


def get_zone(token):
    merged_zones = {"header:subject": "subject", "trait": "body"}
    return merged_zones.get(token.zone, token.zone.partition(":")[0])


def compute_history_decay(start_clock, end_clock):
    return 2 ** ((start_clock - end_clock) / 2000) * (start_clock + 20) / (end_clock + 20)


def compute_familiarity_decay(start_clock, end_clock):
    return compute_history_decay(start_clock, end_clock) * 2 ** ((start_clock - end_clock) / 60)


class AdaptiveReference(BaseReference):
    uses_traits, max_message_tokens = True, RULES["adaptive"].max_message_tokens

    def __init__(self, half_life=None, alpha=0.05, min_messages=10):
        super().__init__(half_life, alpha)
        self.min_messages = min_messages
        self.clocks = dict.fromkeys(LABELS, 0)
        self.history = []  # ledger entries used for calibration: label, raw score, clock
        self.familiarity_sum = self.familiarity_weight = 0.0

    def is_undertrained(self):
        return min(map(self.count_learned, LABELS)) < 5

    def compute_raw_score(self, message):
        token_ratio = (self.token_totals["spam"] + 65) / (self.token_totals["ham"] + 65)
        message_ratio = (self.message_totals["spam"] + 0.8) / (self.message_totals["ham"] + 0.8)
        ratio = token_ratio**ADAPTIVE_PARAMS.token_balance * message_ratio ** (
            1 - ADAPTIVE_PARAMS.token_balance
        )
        by_zone = defaultdict(list)
        for token, ham, spam in self.get_known_counts(message):
            ham, spam = ham * min(ratio, 1), spam * min(1 / ratio, 1)
            evidence = math.log((spam + self.alpha) / (ham + self.alpha))
            evidence *= abs(spam - ham) / (spam + ham + ADAPTIVE_PARAMS.shrinkage)
            is_pair = " " in token.text and not token.zone.startswith(("form", "trait"))
            by_zone[get_zone(token)].append(
                evidence * (ADAPTIVE_PARAMS.pair_weight if is_pair else 1)
            )
        total, coverage = 0.0, 0.05
        for zone, values in by_zone.items():
            weight, token_count = ZONE_WEIGHTS[zone], len(values)
            variance = (
                ADAPTIVE_PARAMS.base_variance + ADAPTIVE_PARAMS.variance_per_token * token_count
            )
            variance += ADAPTIVE_PARAMS.variance_per_square * sum(value**2 for value in values)
            total += weight * sum(values) / math.sqrt(variance)
            coverage += weight**2 * token_count / (token_count + ADAPTIVE_PARAMS.base_variance)
        return (
            ADAPTIVE_PARAMS.bias
            + ADAPTIVE_PARAMS.gain * total / coverage**ADAPTIVE_PARAMS.coverage_power
        )

    def build_histogram(self, label):
        bins = defaultdict(float)
        for entry in self.history:
            if entry["label"] == label:
                bins[entry["raw"]] += compute_history_decay(entry["clock"], self.clocks[label])
        return bins

    def fit_calibration(self):
        odds = (self.count_learned("spam") + 1) / (self.count_learned("ham") + 1)
        if self.is_undertrained():
            return ADAPTIVE_PARAMS.slope, ADAPTIVE_PARAMS.undertrained_prior * math.log(odds)
        ham_bins, spam_bins = map(self.build_histogram, LABELS)
        ham_total, spam_total = sum(ham_bins.values()), sum(spam_bins.values())
        ham_accuracy = sum(count for score, count in ham_bins.items() if score < 0) / (
            ham_total + 2
        )
        spam_accuracy = sum(count for score, count in spam_bins.items() if score > 0) / (
            spam_total + 2
        )
        confidence = clip((min(ham_accuracy, spam_accuracy) - 0.5) / 0.2, 0, 1)
        clear_fraction = sum(count for score, count in ham_bins.items() if score <= -1) / (
            ham_total + 2
        )
        confidence *= clip((clear_fraction - 0.08) / 0.05, 0, 1)
        scarcity = odds**2 / (odds**2 + ADAPTIVE_PARAMS.scarcity_odds**2)
        scarcity /= 1 + (self.count_learned("ham") / ADAPTIVE_PARAMS.scarcity_ham_count) ** 4
        confidence *= (1 - scarcity) ** 2
        ham_weight = confidence * min(odds / ADAPTIVE_PARAMS.min_odds, 1)
        assumed_odds = clip(
            odds * ADAPTIVE_PARAMS.odds_scale, ADAPTIVE_PARAMS.min_odds, ADAPTIVE_PARAMS.max_odds
        )
        spam_weight = ham_weight * assumed_odds * ham_total / max(spam_total, 1)
        points = [(score, 0, count * ham_weight) for score, count in ham_bins.items()]
        points += [(score, 1, count * spam_weight) for score, count in spam_bins.items()]
        shift = (
            (1 - confidence)
            * ADAPTIVE_PARAMS.imbalance_shift
            * (ham_total - spam_total)
            / (ham_total + spam_total + 20)
        )
        slope, intercept = ADAPTIVE_PARAMS.slope, ADAPTIVE_PARAMS.intercept + shift
        if confidence < 1:
            ham_mean = sum(score * count for score, count in ham_bins.items()) / (ham_total + 2)
            excess = max(slope * ham_mean + intercept - math.log(assumed_odds), 0)
            intercept -= (
                excess
                * min(ham_total, spam_total)
                / (min(ham_total, spam_total) + 5)
                * clip(2 - 2 * odds, 0, 1)
            )
        # Newton's method: `g_*` is the gradient and `h_*` the Hessian, in slope and intercept.
        for _ in range(8 if confidence else 0):
            h_ss, h_si, h_ii = ADAPTIVE_PARAMS.slope_penalty, 0.0, ADAPTIVE_PARAMS.intercept_penalty
            g_s, g_i = (
                h_ss * (ADAPTIVE_PARAMS.slope - slope),
                h_ii * (ADAPTIVE_PARAMS.intercept - intercept),
            )
            for score, is_spam, weight in points:
                probability = 1 / (1 + math.exp(-slope * score - intercept))
                residual = weight * (is_spam - probability)
                curvature = weight * max(probability * (1 - probability), 1e-3)
                g_s, g_i = g_s + residual * score, g_i + residual
                h_ss = h_ss + curvature * score**2
                h_si = h_si + curvature * score
                h_ii = h_ii + curvature
            steps = (
                (h_ii * g_s - h_si * g_i) / (h_ss * h_ii - h_si * h_si),
                (h_ss * g_i - h_si * g_s) / (h_ss * h_ii - h_si * h_si),
            )
            slope = max(slope + clip(steps[0], -0.5, 0.5), 0.4 * ADAPTIVE_PARAMS.slope)
            intercept += clip(steps[1], -1, 1)
            if max(map(abs, steps)) < 0.02:
                break
        scale = 1 - ADAPTIVE_PARAMS.scarcity_shrinkage * scarcity
        return slope * scale, intercept * scale

    def compute_known_fraction(self, message, zones):
        tokens = [token for token in self.tokenise(message) if get_zone(token) in zones]
        return sum(self.counts[token]["spam"] >= MIN_SEEN_COUNT for token in tokens) / (
            len(tokens) + 8
        )

    def compute_familiarity(self, message):
        has_header = "header" in map(get_zone, self.tokenise(message))
        return self.compute_known_fraction(message, ORIGIN_ZONES) if has_header else None

    def add_familiarity(self, message, weight):
        if (familiarity := self.compute_familiarity(message)) is not None:
            self.familiarity_weight = max(self.familiarity_weight + weight, 0)
            new_sum = min(self.familiarity_sum + weight * familiarity, self.familiarity_weight)
            self.familiarity_sum = new_sum if new_sum > 1e-9 else 0.0

    def score(self, message):
        (slope, intercept), familiarity = self.fit_calibration(), self.compute_familiarity(message)
        score = slope * self.compute_raw_score(message) + intercept
        if score <= 0 or familiarity is None or not self.familiarity_sum or self.is_undertrained():
            return score
        relative_familiarity = familiarity / (self.familiarity_sum / (self.familiarity_weight + 1))
        scale = (relative_familiarity - ADAPTIVE_PARAMS.low_familiarity) / (
            ADAPTIVE_PARAMS.full_familiarity - ADAPTIVE_PARAMS.low_familiarity
        )
        word_bonus = (
            self.compute_known_fraction(message, ("body", "subject"))
            - ADAPTIVE_PARAMS.low_word_overlap
        ) / (ADAPTIVE_PARAMS.full_word_overlap - ADAPTIVE_PARAMS.low_word_overlap)
        word_bonus *= min(self.count_learned("ham") / self.count_learned("spam"), 1)
        return score * clip(scale + max(word_bonus, 0), ADAPTIVE_PARAMS.min_retention, 1)

    def is_misfiled(self, message, label):
        return self.score(message) <= math.log(10) if label == "spam" else self.score(message) >= 0

    def has_improved(self, message, label, old_score):
        return (
            self.score(message) > old_score if label == "spam" else self.score(message) < old_score
        )

    def compute_weight(self, message, label):
        margin = self.compute_raw_score(message) * (1 if label == "spam" else -1)
        target_margin = (
            ADAPTIVE_PARAMS.spam_margin if label == "spam" else ADAPTIVE_PARAMS.ham_margin
        )
        weight = 1 / (1 + math.exp((margin - target_margin) / ADAPTIVE_PARAMS.temperature))
        weight *= clip(math.exp((margin + 2) / 2), 0.15, 1)
        return weight * (weight >= 0.09)

    def boost_until_improved(self, message, label, old_score):
        added_weight = 0.0
        while added_weight < 4 and not self.has_improved(message, label, old_score):
            self.add_weight(message, step := max(added_weight, 0.25))
            added_weight += step

    def unlearn(self, message):
        entry = self.ledger.get(message)
        self.history = [other for other in self.history if other is not entry]
        was_known = super().unlearn(message)
        if entry and entry["label"] == "spam":
            self.add_familiarity(
                message, -compute_familiarity_decay(entry["clock"], self.clocks["spam"])
            )
        return was_known

    def relearn(self, message, label):
        is_ready = min(map(self.count_learned, LABELS)) >= max(self.min_messages, 1)
        if is_ready and self.is_misfiled(message, label):
            old_score = self.score(message)
            self.add_weight(message, max(self.compute_weight(message, label), 0.25))
            self.ledger[message]["clock"] = self.clocks[label]
            self.boost_until_improved(message, label, old_score)

    def learn_new(self, message, label):
        has_other_class = self.count_learned(OTHER[label])
        is_in_history = not self.is_undertrained()
        old_score = self.score(message)
        weight = self.compute_weight(message, label) if has_other_class else 1.0
        is_correction = has_other_class and self.is_misfiled(message, label)
        entry = {"label": label, "weight": 0.0, "clock": self.clocks[label] + 1}
        entry["raw"] = clip(math.floor(4 * self.compute_raw_score(message) + 0.5) / 4, -8, 8)
        if label == "spam":
            decay_factor = compute_familiarity_decay(self.clocks[label], self.clocks[label] + 1)
            self.familiarity_sum *= decay_factor
            self.familiarity_weight *= decay_factor
            self.add_familiarity(message, 1.0)
        self.decay_class(label)
        self.clocks[label] += 1
        self.ledger[message] = entry
        self.history += [entry] * is_in_history
        self.add_weight(message, weight)
        if is_correction and not self.has_improved(message, label, old_score):
            self.history = [other for other in self.history if other is not entry]
            self.boost_until_improved(message, label, old_score)
