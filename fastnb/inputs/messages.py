"""Convert an iterable, column or table of messages to chunks.

This is separate from `chunks`, which `columns` imports, and loads `columns` only when needed.
"""

from collections.abc import Iterable, Iterator

from fastnb.inputs.chunks import Chunk, Message, is_columnar, pack_messages
lazy from fastnb.inputs.columns import iter_column_chunks


def iter_message_chunks(messages: Iterable[Message]) -> Iterator[Chunk]:
    """Pack messages, a column of messages or a table of records into chunks, in order."""
    if isinstance(messages, list) or not is_columnar(messages):
        return pack_messages(messages)
    return iter_column_chunks(messages)
