"""Request failures: their causes, and the status line that reports one to the client."""

import os

from fastnb import Error
from fastnb.errors import format_error

# The sysexits code that the client receives for each cause.
EXIT_CODES_BY_CAUSE = {
    "bad_request": os.EX_PROTOCOL,
    "bad_compression": os.EX_DATAERR,
    "too_large": os.EX_DATAERR,
    "timeout": os.EX_TEMPFAIL,
    "busy": os.EX_TEMPFAIL,
    "connection_lost": os.EX_IOERR,
    "learning_off": os.EX_NOPERM,
    "no_user": os.EX_NOUSER,
    "model": os.EX_TEMPFAIL,
    "internal": os.EX_SOFTWARE,
}


class RequestError(Exception):
    """A failed request.

    `cause` is a key of `EXIT_CODES_BY_CAUSE`. `text` is sent to the client and must contain no
    request data. `detail` is logged, and defaults to `text`.
    """

    def __init__(self, cause: str, text: str, detail: str = "") -> None:
        self.cause, self.text, self.detail = cause, text, detail or text

    def format_reply(self) -> bytes:
        """Return the status line, which is the entire reply."""
        # spamc treats an error that is followed by a blank line as success.
        return f"SPAMD/1.0 {EXIT_CODES_BY_CAUSE[self.cause]} {self.text}\r\n".encode()


def to_request_error(error: Exception) -> RequestError:
    """Convert `error` to a new `RequestError`, with no traceback to keep the mail in memory."""
    if isinstance(error, RequestError):
        return RequestError(error.cause, error.text, error.detail)
    if isinstance(error, Error | OSError):  # `Client` has already converted socket errors
        return RequestError(
            "model", "the model cannot be used: see the server's log", format_error(error)
        )
    return RequestError("internal", f"internal error: {type(error).__name__}")
