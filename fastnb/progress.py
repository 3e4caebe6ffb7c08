"""A progress bar for long work, shown only on a terminal."""

import sys
import time
from typing import Any, Self

lazy from tqdm import tqdm

_DELAY_SECONDS = 0.5  # a bar that is shown for less time cannot be read


class Progress:
    """A tqdm bar. tqdm is imported only after the work has lasted `_DELAY_SECONDS`."""

    is_enabled = False  # the command line sets it; library calls show no bar

    def __init__(
        self, title: str, total: int | None, *, unit: str = "B", force_enabled: bool = False
    ) -> None:
        self._tqdm_options: dict[str, Any] = {"desc": title, "total": total, "unit": unit}
        self._display_time = time.monotonic() + _DELAY_SECONDS
        self._is_visible = (
            (force_enabled or self.is_enabled) and sys.stderr is not None and sys.stderr.isatty()
        )
        self._completed_units = 0
        self._bar: Any = None

    def advance(self, unit_count: int) -> None:
        """Add `unit_count` completed units, and show the bar once the delay has elapsed."""
        self._completed_units += unit_count
        if self._bar is not None:
            self._bar.update(unit_count)
        elif self._is_visible and time.monotonic() > self._display_time:
            is_bytes = self._tqdm_options["unit"] == "B"
            self._bar = tqdm(
                initial=self._completed_units,
                leave=False,
                unit_scale=is_bytes,
                **self._tqdm_options,
            )

    def record_step[R](self, result: R) -> R:
        """Advance by one unit, and return `result`."""
        self.advance(1)
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
