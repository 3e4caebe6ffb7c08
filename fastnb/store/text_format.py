"""The text format of `fastnb export` and `fastnb import`, which docs/model-format.md describes."""

import array
import json
import math
import struct
from collections.abc import Iterable, Iterator
from typing import Any

from fastnb.errors import ModelError
from fastnb.kernels.abi.constants import (
    IDENTITY_BYTES,
    KEY_BYTES,
    LABELS,
    MAX_TOKENS,
    NO_BIN,
    SCORE_BINS,
    TOKENISER_VERSION,
)
from fastnb.kernels.abi.model_state import MAX_CLASSES
from fastnb.model.ledger import Ledger, LedgerEntry
from fastnb.model.snapshot import Snapshot
from fastnb.model.state import Model
from fastnb.model.tables import SLOT_STRUCT
from fastnb.store.json_fields import (
    MAX_STORED_NUMBER,
    decode_settings_and_totals,
    encode_settings,
    encode_totals,
)

_MAGIC_LINE = "fastnb-model\t1"
_MAX_COUNT = 1e30  # sums of such counts still fit a float32
_PARSE_ERRORS = (ValueError, TypeError, KeyError, OverflowError, RecursionError, struct.error)


def export_lines(snapshot: Snapshot) -> Iterator[str]:
    """Yield the lines of an export, in an order that does not depend on the model's salt."""
    model, totals = snapshot.model, snapshot.model.get_totals()
    slots = sorted(SLOT_STRUCT.iter_unpack(model.table.dump_slots().view))
    yield f"{_MAGIC_LINE}\n"
    yield f"tokeniser\t{TOKENISER_VERSION}\n"
    yield f"settings\t{json.dumps(encode_settings(model.settings))}\n"
    yield f"totals\t{json.dumps(encode_totals(totals, array.array('d', totals.scores).tolist()))}\n"
    for key, ham, spam in slots:
        yield f"token\t{key:016x}\t{ham:.9g}\t{spam:.9g}\n"  # nine digits round-trip a float32
    for identity, entry in sorted(snapshot.ledger.items()):
        numbers = (entry.weight, entry.clock, entry.score_bin)
        label = LABELS[entry.label] if totals.labels is None else entry.label
        fields = (identity.hex(), label, *numbers, entry.keys.hex() or "-")
        yield "\t".join(map(str, ("message", *fields))) + "\n"
    yield f"end\t{len(slots)}\t{len(snapshot.ledger)}\n"


def _parse_count(text: str) -> float:
    value = float(text)
    if not (math.isfinite(value) and 0 <= value < _MAX_COUNT):
        raise ValueError(f"a count must be in [0, {_MAX_COUNT:g}), got {text!r}")
    return value


def _parse_token_line(key_hex: str, ham: str, spam: str) -> tuple[int, bytes]:
    key = int(key_hex, 16)
    if len(key_hex) != 16 or key <= 0:
        raise ValueError(f"a key must be 16 hexadecimal digits and non-zero, got {key_hex!r}")
    return key, SLOT_STRUCT.pack(key, _parse_count(ham), _parse_count(spam))


def _parse_message_line(
    identity_hex: str, label: str, weight: str, clock: str, score_bin: str, keys_hex: str
) -> tuple[bytes, LedgerEntry]:
    identity, keys = bytes.fromhex(identity_hex), bytes.fromhex(keys_hex.strip("-"))
    code = LABELS.index(label) if label in LABELS else int(label) if label.isdecimal() else -1
    is_valid = len(identity) == IDENTITY_BYTES and NO_BIN <= int(score_bin) < 2 * SCORE_BINS
    is_valid &= 0 <= code < MAX_CLASSES
    if not is_valid or abs(int(clock)) >= MAX_STORED_NUMBER or len(keys) > KEY_BYTES * MAX_TOKENS:
        raise ValueError("the message's identity, label, clock, bin or key count is out of range")
    return identity, LedgerEntry(code, _parse_count(weight), int(clock), int(score_bin), keys)


def import_lines(lines: Iterable[str]) -> Snapshot:
    """Parse the `lines` of an export. Raise a ModelError that names the first invalid line."""
    rows = ((number, line.strip()) for number, line in enumerate(lines, 1) if line.strip())
    magic_fields = next(rows, (0, ""))[1].split()
    if magic_fields != _MAGIC_LINE.split():
        is_newer = magic_fields[:1] == _MAGIC_LINE.split()[:1]
        raise ModelError("the export needs a newer fastnb" if is_newer else "this is not an export")
    header: dict[str, Any] = {}
    settings_and_totals = None  # set by the end line
    slots: dict[int, bytes] = {}
    ledger: Ledger = {}
    for line_number, line in rows:
        line_type, *fields = line.split()
        try:
            if settings_and_totals:
                raise ValueError("it follows the end line")
            if line_type == "token":
                slots.update([_parse_token_line(*fields)])
            elif line_type == "message":
                ledger.update([_parse_message_line(*fields)])
            elif line_type in ("tokeniser", "settings", "totals"):
                header[line_type] = json.loads(" ".join(fields))
            elif line_type == "end":
                if list(map(int, fields)) != [len(slots), len(ledger)]:
                    raise ValueError(f"{len(slots)} tokens and {len(ledger)} messages came before")
                totals_fields = header["totals"]
                if "has_texts" not in totals_fields:  # as in an export of the first release
                    mail_count = sum(not entry.keys for entry in ledger.values())
                    message_count = sum(totals_fields[name]["learned"] for name in LABELS)
                    totals_fields["has_texts"] = message_count > mail_count
                settings_and_totals = decode_settings_and_totals(
                    header["settings"], totals_fields, totals_fields["scores"], header["tokeniser"]
                )
            else:
                raise ValueError(f"unknown line type {line_type[:20]!r}")
        except _PARSE_ERRORS as error:
            causes = {
                TypeError: "it has the wrong fields",
                KeyError: f"the {error} line is missing",
            }
            cause = causes.get(type(error), error)
            raise ModelError(f"line {line_number} of the export is invalid: {cause}") from error
    if not settings_and_totals:
        raise ModelError("the export is truncated: it has no end line")
    settings, totals = settings_and_totals
    totals = totals._replace(vocabulary=len(slots))
    return Snapshot(Model.from_slots(settings, totals, b"".join(slots.values())), ledger)
