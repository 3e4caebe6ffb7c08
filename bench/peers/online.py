"""The peers' scores under the online protocol, from which the accuracy targets are derived.

Starting a process per message is slow, so each run is cached in .benchmarks.
"""

import contextlib
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pytest

from bench.peers.isolated.adapters import VowpalWabbit, WabbitOnCharacters, WabbitOnWords
from bench.peers.isolated.loops import run_online
from bench.peers.libraries import FourGramLogistic
from bench.peers.programs import Bogofilter, Crm114, Crm114Osbf
from bench.peers.remote import RemotePeer
from bench.workloads import get_corpus, get_spam_mask, to_label_names
from fastnb.evaluation.dataset import Scores
from tests.support import ROOT

CACHE_DIRECTORY = ROOT / ".benchmarks"
PROGRAM_PEERS = (Bogofilter, Crm114, Crm114Osbf)
MAIL_PEERS = (*PROGRAM_PEERS, VowpalWabbit, FourGramLogistic)
TEXT_PEERS = (WabbitOnWords, WabbitOnCharacters)


def _run_peer(peer: type, corpus_name: str, flip_rate: float) -> list[float]:
    mails = [
        b"\n" + message.encode() if isinstance(message, str) else message
        for message in get_corpus(corpus_name).messages
    ]
    labels = to_label_names(get_spam_mask(corpus_name, flip_rate))
    if issubclass(peer, VowpalWabbit):
        return RemotePeer(peer).call(run_online, mails, labels)
    with tempfile.TemporaryDirectory() as directory:
        return run_online(peer(Path(directory, "model")), mails, labels)


def get_peer_scores(
    corpus_name: str,
    peers: Iterable[type] = MAIL_PEERS,
    *,
    flip_rate: float = 0.0,
    is_quick: bool = False,
) -> dict[str, Scores]:
    """Return the scores of each cached or installed peer. `is_quick` runs no `PROGRAM_PEERS`."""
    scores_by_peer = {}
    for peer in peers:
        path = CACHE_DIRECTORY / f"{peer.__name__}-{corpus_name}-{flip_rate}.npy"
        if not path.exists() and not (is_quick and peer in PROGRAM_PEERS):
            CACHE_DIRECTORY.mkdir(exist_ok=True)
            with contextlib.suppress(pytest.skip.Exception):
                np.save(path, _run_peer(peer, corpus_name, flip_rate))
        if path.exists():
            scores_by_peer[peer.title] = np.load(path)
    return scores_by_peer
