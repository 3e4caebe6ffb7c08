"""Loops over mail for any peer that has `score` and `learn`, run in that peer's own process."""

from typing import Any


def learn_mails(peer: Any, mails: list[bytes], labels: list[str]) -> None:
    for mail, label in zip(mails, labels, strict=True):
        peer.learn(mail, label, 0)  # a score of 0 is within every peer's training margin


def score_mails(peer: Any, mails: list[bytes]) -> list[float]:
    return list(map(peer.score, mails))


def run_online(peer: Any, mails: list[bytes], labels: list[str]) -> list[float]:
    """Score each mail and then learn it. Return the scores."""
    scores = []
    for mail, label in zip(mails, labels, strict=True):
        scores.append(peer.score(mail))
        peer.learn(mail, label, scores[-1])
    return scores
