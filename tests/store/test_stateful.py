"""Any sequence of learn, relabel, unlearn, eviction and reopen matches the reference model."""

import pickle
import tempfile

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import fastnb
from fastnb import Classifier, models
from fastnb.kernels.abi.constants import MIN_SEEN_COUNT
from tests import reference

WORDS = ["ant", "bee", "cat", "dog", "eel", "fox"]
MAILS = st.lists(st.sampled_from(WORDS), min_size=1, max_size=3).map(
    lambda mail_words: " ".join(mail_words).encode()
)
ALL_TOKENS_TEXT = " ".join(f"{first} {second}" for first in WORDS for second in WORDS)


class ModelStateMachine(RuleBasedStateMachine):
    @initialize(
        half_life=st.sampled_from([None, 2.5, 20]),
        max_tokens=st.sampled_from([12, 1000]),
        is_file_backed=st.booleans(),
    )
    def create_classifier(self, half_life, max_tokens, is_file_backed):
        self.directory = tempfile.TemporaryDirectory()
        self.path, self.max_tokens = f"{self.directory.name}/model", max_tokens
        self.classifier = Classifier(
            rule=self.rule_name, half_life=half_life, max_tokens=max_tokens
        )
        self.reference, self.is_file_backed = self.reference_class(half_life), is_file_backed
        if is_file_backed:
            self.classifier.save(self.path)
            self.classifier = Classifier.open(self.path)

    @rule(message=MAILS, label=st.sampled_from(["ham", "spam"]), again=st.booleans())
    def learn(self, message, label, again=False):
        self.classifier.learn(message, label, again=again)
        self.reference.learn(message, label, again)
        self.mirror_eviction()

    @rule(first_index=st.integers(0, 200))
    def learn_enough_to_calibrate(self, first_index):
        for i in range(first_index, first_index + 8):
            label, mail_words = ("ham", WORDS[:4]) if i % 2 else ("spam", WORDS[2:])
            self.learn(" ".join(mail_words[i >> shift & 3] for shift in (1, 3, 5)).encode(), label)

    @rule(data=st.data(), should_relabel=st.booleans())
    def relabel_or_unlearn(self, data, should_relabel):
        message = data.draw(st.sampled_from([b"ant", *self.reference.ledger]))
        if should_relabel:
            label = self.reference.ledger.get(message, {"label": "ham"})["label"]
            self.learn(message, reference.OTHER[label])
        else:
            assert self.classifier.unlearn(message) == self.reference.unlearn(message)

    @rule()
    def reopen(self):
        if self.is_file_backed:
            self.classifier.close()
            models.check(self.path)
            self.classifier = Classifier.open(self.path)
        else:
            self.classifier = pickle.loads(pickle.dumps(self.classifier))

    def read_counts(self):
        return {clue[:2]: clue[2:4] for clue in self.classifier.explain(ALL_TOKENS_TEXT)}

    def mirror_eviction(self):
        """Assert that only the lowest counts were evicted, and drop them. Ties are arbitrary."""
        stored_counts, counts = self.read_counts(), self.reference.counts
        totals = {token: sum(class_counts.values()) for token, class_counts in counts.items()}
        evicted_tokens = [
            token
            for token in counts
            if token not in stored_counts and totals[token] > 2 * MIN_SEEN_COUNT
        ]
        if evicted_tokens:
            assert self.max_tokens * 0.9 <= len(stored_counts) <= self.max_tokens
            assert (
                max(map(totals.get, evicted_tokens))
                <= min(map(totals.get, stored_counts)) + 2 * MIN_SEEN_COUNT
            )
        for token in evicted_tokens:
            del counts[token]

    @invariant()
    def assert_matches_reference(self):
        stored_counts, info = self.read_counts(), self.classifier.info()
        for token in set(fastnb.tokens(ALL_TOKENS_TEXT)):
            expected = tuple(self.reference.counts[token].values())
            assert stored_counts.get(token, (0, 0)) == pytest.approx(
                expected, abs=2 * MIN_SEEN_COUNT
            )
        assert info[1:3] == tuple(map(self.reference.count_learned, reference.LABELS))
        assert info.tokens <= self.max_tokens
        assert self.classifier.prior == pytest.approx(self.reference.score(""), abs=1e-6)
        for text in ("ant bee", "cat eel fox"):
            assert self.classifier.score(text) == pytest.approx(
                self.reference.score(text), abs=2e-3
            )

    def teardown(self):
        if hasattr(self, "directory"):
            self.directory.cleanup()


class CountsStateMachine(ModelStateMachine):
    rule_name, reference_class = "counts", reference.CountsReference


class AdaptiveStateMachine(ModelStateMachine):
    rule_name, reference_class = "adaptive", reference.AdaptiveReference


TestCountsRule, TestAdaptiveRule = CountsStateMachine.TestCase, AdaptiveStateMachine.TestCase
TestCountsRule.settings = TestAdaptiveRule.settings = settings(
    max_examples=30, stateful_step_count=40
)
