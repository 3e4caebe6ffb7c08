"""Select the model that scores a request or learns from it: the site's, or a user's.

User models are files in one directory, layered over the site model and held in an LRU cache.
"""

import collections
import logging
import os
import re
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from fastnb import Classifier, Error
from fastnb.delivery import metrics
from fastnb.delivery.errors import RequestError
from fastnb.errors import BusyModelError, ModelError, format_error
from fastnb.store.layered import LayeredStore
from fastnb.store.sqlite.transactions import get_file_signature
lazy from fastnb.store.sqlite import packed_store  # it imports NumPy, which takes 15 MB

MAX_OPEN_MODELS = 10_000
MAX_OPEN_BYTES = 200 << 20
# If a user's file is locked for longer than this, the mail gets the site model's verdict.
_SCORING_TIMEOUT_SECONDS = 1.0
# That user's mail then skips the wait for this long, or it could occupy every worker thread.
_BACKOFF_SECONDS = 10.0
_LEARNING_TIMEOUT_SECONDS = 5.0  # other users' corrections are queued meanwhile
# A file name has at most 255 bytes, and the journal's name is longer than the model's.
_USER_NAME_PATTERN = re.compile(r"(?!\.)[a-z0-9._+@-]{1,230}")

_log = logging.getLogger("fastnb.serve")


class ModelRegistry:
    """The site model and, if there is a `users_directory`, the user models. Thread-safe."""

    def __init__(
        self,
        path: str,
        users_directory: str | None,
        settings: Mapping[str, Any],
        *,
        allow_learn: bool,
    ) -> None:
        self.allow_learn = allow_learn
        self._path, self._users_directory, self._settings = path, users_directory, settings
        self.reopen()

    def reopen(self) -> None:
        """Reload the site model and drop the cached user models. An error changes nothing."""
        readonly = self._users_directory is not None or not self.allow_learn
        classifier = Classifier.open(self._path, readonly=readonly, **self._settings)
        classifier.classify_many([b""])  # load the kernels and the whole table
        user_models = None
        if self._users_directory is not None:
            user_models = UserModelCache(self._users_directory, classifier, self._path)
        # The old classifiers are not closed, because requests in progress may be using them.
        self.site_classifier, self._user_models = classifier, user_models

    def run_with_classifier[R](self, user: str, action: Callable[[Classifier], R]) -> R:
        """Call `action` with the classifier of `user`, or with the site's if that fails."""
        if self._user_models is None:
            return action(self.site_classifier)
        try:
            return action(self._user_models.get_scoring_classifier(user))
        except (Error, OSError) as error:
            # If this fails too, the user model is not the cause.
            result = action(self.site_classifier)
            if isinstance(error, BusyModelError):
                self._user_models.start_backoff(user)
            metrics.error_counter.increment("user_model")
            _log.warning("using the site model instead of a user model: %s", format_error(error))
            return result

    def apply_correction(self, user: str, mail: bytes, label: str | None) -> bool:
        """Learn `mail`, or unlearn it if `label` is None. Return whether the model changed."""
        if self._user_models is None:
            return _learn_or_unlearn(self.site_classifier, mail, label)
        path = self._user_models.get_model_path(user)
        if path is None or self._user_models.is_site_model(path):
            raise RequestError("no_user", "learning needs a login name or an address as User")
        if label is None and not os.path.exists(path):
            return False
        with self._user_models.open_for_learning(path, create=label is not None) as classifier:
            return _learn_or_unlearn(classifier, mail, label)


def _learn_or_unlearn(classifier: Classifier, mail: bytes, label: str | None) -> bool:
    return classifier.unlearn(mail) if label is None else not classifier.learn(mail, label).known


class _CacheEntry(NamedTuple):
    """A classifier over a `PackedStore`, which is valid while its file has `signature`."""

    classifier: Classifier
    signature: tuple[int, ...]
    size_bytes: int


class UserModelCache:
    """A thread-safe LRU cache of user models, which holds no file descriptor between calls."""

    def __init__(self, directory: str, site_classifier: Classifier, site_path: str) -> None:
        self._directory = os.path.abspath(directory)
        self._site_classifier, self._site_path = site_classifier, site_path
        self._cache: collections.OrderedDict[str, _CacheEntry] = collections.OrderedDict()
        self._cached_bytes, self._lock = 0, threading.Lock()
        self._backoff_deadlines: dict[str, float] = {}

    def get_model_path(self, user: str) -> str | None:
        """Return the model path for the lower-case name `user`, or None if it is invalid."""
        return f"{self._directory}/{user}.fastnb" if _USER_NAME_PATTERN.fullmatch(user) else None

    def is_site_model(self, path: str) -> bool:
        """Return whether `path` is the site model, which may be in the same directory."""
        return os.path.exists(path) and os.path.samefile(path, self._site_path)

    def open_for_learning(self, path: str, *, create: bool) -> Classifier:
        """Open the user model at `path` for writing. The caller must close it."""
        return Classifier.open(
            path, base=self._site_classifier, create=create, timeout=_LEARNING_TIMEOUT_SECONDS
        )

    def start_backoff(self, user: str) -> None:
        """Skip the locked model of `user` for `_BACKOFF_SECONDS`."""
        now = time.monotonic()
        with self._lock:
            deadlines = {name: end for name, end in self._backoff_deadlines.items() if end > now}
            self._backoff_deadlines = deadlines | {user: now + _BACKOFF_SECONDS}

    def get_scoring_classifier(self, user: str) -> Classifier:
        """Return the classifier of `user`, or the site's if the user has no model."""
        if not (path := self.get_model_path(user)):
            return self._site_classifier
        if time.monotonic() < self._backoff_deadlines.get(user, 0.0):
            raise ModelError(f"the model {path} was locked a moment ago")
        try:
            signature = get_file_signature(os.stat(path))
        except FileNotFoundError:
            return self._site_classifier
        with self._lock:
            if (entry := self._cache.get(path)) and entry.signature == signature:
                self._cache.move_to_end(path)
                return entry.classifier
        if self.is_site_model(path):
            return self._site_classifier
        try:
            store = packed_store.PackedStore(path, _SCORING_TIMEOUT_SECONDS)
        except packed_store.ModelTooLargeError:
            # A new classifier reads only the tokens of its first mails.
            return Classifier.open(
                path, base=self._site_classifier, readonly=True, timeout=_SCORING_TIMEOUT_SECONDS
            )
        classifier = Classifier._from_store(LayeredStore(store, self._site_classifier._store))
        self._add_entry(path, _CacheEntry(classifier, store.signature, store.size_bytes))
        return classifier

    def _add_entry(self, path: str, entry: _CacheEntry) -> None:
        """Cache `entry`. Evicted models are not closed, since another thread may be using one."""
        with self._lock:
            if old_entry := self._cache.pop(path, None):
                self._cached_bytes -= old_entry.size_bytes
            self._cache[path] = entry
            self._cached_bytes += entry.size_bytes
            while len(self._cache) > MAX_OPEN_MODELS or self._cached_bytes > MAX_OPEN_BYTES:
                self._cached_bytes -= self._cache.popitem(last=False)[1].size_bytes
