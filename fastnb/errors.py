"""The errors that fastnb raises besides ValueError, TypeError and OSError, and their formatting."""

_MAX_LISTED_NAMES = 5  # keeps an error or a warning on one line


class Error(Exception):
    """The base of fastnb's own errors. The message names the cause."""


class MailboxError(Error):
    """A path is not a mailbox, or some of it could not be read."""


class NotMailError(MailboxError):
    """A file is in a format other than mail."""


class ModelError(Error):
    """A model is missing, unreadable, corrupt, too new, or does not support the operation."""


class ConflictError(ModelError, ValueError):
    """An option differs from the model's setting."""


class ModelExistsError(ModelError, FileExistsError):
    """Saving would replace a file."""


class MissingModelError(ModelError, FileNotFoundError):
    """There is no file at the model's path."""


class UnreadableModelError(ModelError, PermissionError):
    """The operating system denies read access to a model, which may be intact."""


class DamagedModelError(ModelError):
    """A model file is truncated or fails its checksums."""


class BusyModelError(ModelError, TimeoutError):
    """The wait for another process's lock on the model timed out. Nothing was changed."""


class MissingExtraError(Error, ImportError):
    """A feature needs packages that are not installed."""


class CompileError(Error):
    """The kernels could not be compiled or loaded."""


class MailboxWarning(UserWarning):
    """Some mail was skipped, and the remainder was processed."""


def format_error(error: BaseException) -> str:
    """Format `error` as one printable line. A path in it can contain any character."""
    text = str(error) or type(error).__name__
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return escape_unprintable(text)


def join_truncated(names: list[str], separator: str = ", ") -> str:
    """Join at most `_MAX_LISTED_NAMES` of `names` into one printable line."""
    return escape_unprintable(
        separator.join(names[:_MAX_LISTED_NAMES] + ["..."] * (len(names) > _MAX_LISTED_NAMES))
    )


def escape_unprintable(text: str) -> str:
    """Return `text` with each unprintable character replaced by its escape sequence."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
