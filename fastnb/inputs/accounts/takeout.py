"""Parse the labels that a Gmail Takeout writes at the start of each message's header."""

import csv
import functools
import re

from fastnb.errors import MailboxError
from fastnb.inputs.accounts import roles
from fastnb.inputs.accounts.roles import is_known_name
from fastnb.inputs.chunks import Chunk
from fastnb.inputs.headers import decode_header_value
from fastnb.kernels.abi.constants import TAKEOUT

# Matched only at the start of the header, since the sender could have written a later field.
_LABELS_FIELD = re.compile(rb"(?:From .*\n)?(?:X-GM-.*\n)*X-Gmail-Labels:(.*(?:\n[ \t].*)*)", re.I)
_LABEL_CACHE_SIZE = 4096  # an account has few distinct label lists, and each is slow to parse


@functools.lru_cache(_LABEL_CACHE_SIZE)
def _parse_label_list(value: bytes) -> tuple[str, ...]:
    # The whole list is encoded as one text, and a label that contains a comma is quoted.
    text = " ".join(decode_header_value(value.decode(errors="replace")).split())
    return tuple(filter(None, map(str.strip, next(csv.reader([text], skipinitialspace=True), ()))))


def parse_gmail_labels(header: bytes | memoryview) -> tuple[str, ...]:
    """Return a message's Gmail labels, which are in the account's language."""
    match = _LABELS_FIELD.match(header)
    return _parse_label_list(match[1]) if match else ()


@functools.lru_cache(_LABEL_CACHE_SIZE)
def _has_spam_label(labels: tuple[str, ...]) -> bool:
    return any(is_known_name(label, roles.JUNK_NAMES) for label in labels)


def reject_spam_as_ham(chunk: Chunk) -> None:
    """Raise MailboxError if any message in `chunk` has Gmail's spam label."""
    for index, state in enumerate(chunk.states):
        if state & TAKEOUT and _has_spam_label(parse_gmail_labels(chunk.get_header(index))):
            path = chunk.get_source(index)
            raise MailboxError(
                f"{path} is a Gmail Takeout with mail labelled Spam, so it is not all ham: "
                f"use --account {path}"
            )
