"""Read one spamd request from a client, within the memory limits."""

import asyncio
import io
import zlib
from collections.abc import AsyncIterator
from typing import NamedTuple

from fastnb.delivery.connections import Client, ResourcePool
from fastnb.delivery.errors import RequestError

MAX_MAIL_BYTES = 64 << 20  # both before and after decompression
SMALL_MAIL_BYTES = 256 << 10  # a mail up to this size needs no pool allocation
# A valid request has a few short lines. These limits bound the memory for a malformed one.
_MAX_LINE_BYTES, _MAX_HEADERS = 4096, 64
_RECOGNISED_HEADERS = ("content-length", "compress", "user", "message-class", "set", "remove")
_INFLATE_BLOCK_BYTES = 1 << 16  # per step; other tasks run between steps
_MAIL_VERBS = ("CHECK", "SYMBOLS", "REPORT", "REPORT_IFSPAM", "PROCESS", "HEADERS", "TELL")
BODYLESS_VERBS = ("PING", "SKIP")  # input after the request line is ignored


class Request(NamedTuple):
    """A parsed request. `headers` is in lower case, and `mail` is decompressed."""

    verb: str
    version: str
    headers: dict[str, str]
    mail: bytes

    @property
    def user(self) -> str:
        """The value of the User header, or an empty string."""
        return self.headers.get("user", "")


def _build_size_error() -> RequestError:
    return RequestError("too_large", f"message larger than {MAX_MAIL_BYTES} bytes")


async def _read_line(client: Client) -> str:
    line = tail = await client.read_line(_MAX_LINE_BYTES)
    # User can derive from an untrusted address, and the mail must still be scored, so treat an
    # overlong value as empty.
    if line[:5].lower() == b"user:" and not line.endswith(b"\n"):
        while tail and not tail.endswith(b"\n"):
            tail = await client.read_line(_MAX_LINE_BYTES)
        line = b"user:"
    if not tail.endswith(b"\n"):
        raise RequestError("bad_request", "line too long or cut short")
    return line.strip().decode("ascii", "replace")


async def _read_headers(client: Client) -> dict[str, str]:
    headers: dict[str, str] = {}
    for _ in range(_MAX_HEADERS):
        if not (line := await _read_line(client)):
            return headers
        name, colon, value = line.lower().partition(":")
        if not colon:
            raise RequestError("bad_request", "bad header line")
        if name.strip() in _RECOGNISED_HEADERS:
            headers[name.strip()] = value.strip(" \t")
    raise RequestError("bad_request", "too many headers")


def _parse_content_length(headers: dict[str, str]) -> int | None:
    if (length := headers.get("content-length")) is None:
        return None
    if not length.isdecimal():
        raise RequestError("bad_request", "bad Content-length")
    if int(length) > MAX_MAIL_BYTES:
        raise _build_size_error()
    return int(length)


async def _iter_body_blocks(client: Client, length: int | None) -> AsyncIterator[bytes]:
    """Yield `length` bytes in blocks, or all remaining input if `length` is None."""
    remaining_bytes = MAX_MAIL_BYTES + 1 if length is None else length
    while remaining_bytes and (block := await client.read(remaining_bytes)):
        remaining_bytes -= len(block)
        yield block
    if length is None and not remaining_bytes:
        raise _build_size_error()
    if length is not None and remaining_bytes:
        raise RequestError("bad_request", "message shorter than its Content-length")


async def _iter_inflated_blocks(blocks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    inflater = zlib.decompressobj()
    try:
        async for block in blocks:
            # After the end of the stream, zlib would accumulate all input in `unused_data`.
            while not inflater.eof and (output := inflater.decompress(block, _INFLATE_BLOCK_BYTES)):
                yield output
                block = inflater.unconsumed_tail
                await asyncio.sleep(0)
    except zlib.error:
        raise RequestError("bad_compression", "bad compressed data") from None
    if not inflater.eof:
        raise RequestError("bad_compression", "compressed data cut short")


async def _read_mail(client: Client, headers: dict[str, str], memory_pool: ResourcePool) -> bytes:
    length = _parse_content_length(headers)
    blocks = _iter_body_blocks(client, length)
    if "compress" in headers:
        if headers["compress"] != "zlib":
            raise RequestError("bad_request", "unknown compression")
        blocks, length = _iter_inflated_blocks(blocks), None
    with io.BytesIO() as mail:
        async for block in blocks:
            new_size = mail.tell() + len(block)
            if new_size > MAX_MAIL_BYTES:
                raise _build_size_error()
            if mail.tell() <= SMALL_MAIL_BYTES < new_size:
                # Acquire the full size at once, or partly read mails could deadlock.
                await memory_pool.acquire(client, length or MAX_MAIL_BYTES)
            mail.write(block)
        memory_pool.release(client, retained_units=mail.tell())
        return mail.getvalue()


async def read_request(client: Client, memory_pool: ResourcePool) -> Request:
    """Read a request or raise `RequestError`. A large mail is allocated from `memory_pool`."""
    verb, _, version = (await _read_line(client)).partition(" SPAMC/")
    if not version or verb not in (*_MAIL_VERBS, *BODYLESS_VERBS):
        raise RequestError("bad_request", "unknown request")
    if verb in BODYLESS_VERBS:
        return Request(verb, version, {}, b"")
    headers = await _read_headers(client)
    return Request(verb, version, headers, await _read_mail(client, headers, memory_pool))
