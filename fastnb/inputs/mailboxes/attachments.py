"""Extract the mails that are attached to messages.

This module is imported lazily, because the `email` package is slow to import.
"""

import email
import email.message
from collections.abc import Iterator
from typing import cast

from fastnb.inputs.chunks import Chunk, build_chunk
from fastnb.inputs.headers import decode_header_value
from fastnb.inputs.mailboxes.read_options import Skipped

_MAIL_CONTENT_TYPES = ("message/rfc822", "message/global")


class _MimePart(email.message.Message):
    """A part that the parser treats as a leaf if it is a mail, which preserves the mail's bytes."""

    def get_content_maintype(self) -> str:
        maintype = super().get_content_maintype()
        return "application" if maintype == "message" else maintype

    def is_mail(self) -> bool:
        file_name = decode_header_value(self.get_filename("")).lower()
        return self.get_content_type() in _MAIL_CONTENT_TYPES or file_name.endswith(".eml")


def _extract_attached_mails(message: bytes) -> list[bytes]:
    """Return each attached mail, transfer-decoded, without extracting its own attachments."""
    try:
        parts = list(email.message_from_bytes(message, _MimePart).walk())
    except RecursionError:  # nested far deeper than any real forwarded mail
        return []
    mails = (cast(bytes, part.get_payload(decode=True)) for part in parts if part.is_mail())
    return [mail for mail in mails if mail and not mail.isspace()]


def iter_attached_chunks(chunks: Iterator[Chunk], skipped: Skipped) -> Iterator[Chunk]:
    """Yield chunks of the mails attached in `chunks`. Count messages with none in `skipped`."""
    for chunk in chunks:
        mail_lists = [
            _extract_attached_mails(chunk.unquote_message(i)) for i in range(chunk.message_count)
        ]
        skipped.without_attachment += mail_lists.count([])
        if sources := [chunk.get_source(i) for i, mails in enumerate(mail_lists) for _ in mails]:
            attached_mails = [mail for mails in mail_lists for mail in mails]
            yield build_chunk(attached_mails)._replace(sources=sources)
