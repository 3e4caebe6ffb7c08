"""Load the labelled corpora for tests and benchmarks, from $FASTNB_CORPORA or ./corpora.

A corpus is NAME.tar.xz, holding NAME/index with lines of "ham data/FILE" or "spam data/FILE".
The archive `texts` holds texts/NAME.jsonl, with a label and a text on each line.
"""

import functools
import json
import os
import re
import tarfile
from pathlib import Path
from typing import NamedTuple

CORPORA_DIRECTORY = Path(
    os.environ.get("FASTNB_CORPORA") or Path(__file__).resolve().parent.parent / "corpora"
)
MAIL_CORPORA = ("spamassassin", "enron1", "enron2", "enron3")
LABELLED_CORPORA = (*MAIL_CORPORA, "sms")
ALL_MAIL_CORPORA = (*MAIL_CORPORA, "nvdimm")
JSON_LINES_CORPORA = ("youtube", "telegram_ru", "sms_tr", "sms_zh")
SHORT_TEXT_CORPORA = ("sms", *JSON_LINES_CORPORA)
TOPIC_CORPORA = ("news20", "r8", "banking77", "mr")


class Corpus(NamedTuple):
    messages: list[bytes] | list[str]
    labels: list[str]


def get_archive_path(name: str) -> Path:
    return (
        CORPORA_DIRECTORY
        / f"{'texts' if name in (*JSON_LINES_CORPORA, *TOPIC_CORPORA) else name}.tar.xz"
    )


@functools.cache
def read_archive_files(name: str) -> dict[str, bytes]:
    with tarfile.open(get_archive_path(name)) as tar:
        members = ((member.name, tar.extractfile(member)) for member in tar)
        return {path.partition("/")[2]: file.read() for path, file in members if file}


def _read_rows(name: str) -> list[dict[str, str]]:
    return [json.loads(line) for line in read_archive_files("texts")[f"{name}.jsonl"].splitlines()]


@functools.cache
def load_topic_corpus(name: str, split: str) -> Corpus:
    """Return the "train" or "test" `split` of the corpus `name` in `TOPIC_CORPORA`."""
    rows = [row for row in _read_rows(name) if row["split"] == split]
    return Corpus([row["text"] for row in rows], [row["label"] for row in rows])


@functools.cache
def load_corpus(name: str) -> Corpus:
    """Return the corpus in arrival order. Mail is `bytes`, and short texts are `str`."""
    if name in JSON_LINES_CORPORA:
        rows = _read_rows(name)
        return Corpus([row["text"] for row in rows], [row["label"] for row in rows])
    index = [line.split() for line in read_archive_files(name)["index"].decode().splitlines()]
    raw_messages = [read_archive_files(name)[path] for _, path in index]
    texts = (
        [message.decode(errors="replace") for message in raw_messages] if name == "sms" else None
    )
    return Corpus(texts or raw_messages, [label for label, _ in index])


def strip_envelope(message: bytes) -> bytes:
    return message.partition(b"\n")[2] if message.startswith(b"From ") else message


def as_mbox(messages: list[bytes]) -> bytes:
    """Serialise `messages` as mboxrd, the format that every peer reads."""
    fragments = []
    for message in messages:
        escaped_message = re.sub(rb"(?m)^(>*From )", rb">\1", strip_envelope(message))
        terminator = b"\n" if escaped_message.endswith(b"\n") else b"\n\n"
        fragments += [
            b"From corpus@example.com Thu Jan  1 00:00:00 2004\n",
            escaped_message,
            terminator,
        ]
    return b"".join(fragments)
