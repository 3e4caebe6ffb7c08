"""A message's tokens as text, traced by the kernel that scores, and the clues among them."""

import array

from fastnb.inputs.chunks import Message, encode_message
from fastnb.kernels.abi.api import get_kernels
from fastnb.kernels.abi.constants import MAX_TOKENS, TRAIT, TRAIT_MASK
from fastnb.kernels.abi.model_state import ClueBuffers
from fastnb.model.views import ScoringModel
from fastnb.model.workspace import Workspace, acquire_parser_workspace, release_workspace
from fastnb.results import ClassClue, Clue, Token, build_named_tuples
from fastnb.runtime.buffers import PADDING, Bytes, Floats, Ints, allocate_uninitialised

# A key has up to two trace records, each a word or a name of at most 64 bytes and a terminator.
_MAX_TRACE_BYTES = 2 * (64 + 2) * MAX_TOKENS
# Two words and a field name, or a name with every byte escaped, plus the zone.
_MAX_FORMATTED_TOKEN_BYTES = 4 * 64 + 32


def _trace_message(message: Message, pairs: bool) -> tuple[Workspace, int]:
    """Tokenise `message` with tracing on. Return the workspace and the number of keys."""
    data, kind = encode_message(message)
    workspace = acquire_parser_workspace(pairs=pairs, trace=True)
    workspace.parser.trace = workspace.get_output_buffer(Bytes, _MAX_TRACE_BYTES)
    text = workspace.copy_message(data)
    return workspace, get_kernels().tokenise_message(workspace.parser, text, kind)


def _format_tokens(workspace: Workspace, positions: Ints) -> tuple[list[str], list[str]]:
    """Return the texts and the zones of the keys at `positions`."""
    max_bytes = _MAX_FORMATTED_TOKEN_BYTES * len(positions) + PADDING
    output = Bytes.wrap_buffer(allocate_uninitialised(max_bytes))
    length = get_kernels().format_tokens(workspace.parser, positions, output)
    cells = str(output.view[:length], "utf-8", "backslashreplace").split("\0")
    return cells[:-1:2], cells[1::2]


def trace_tokens(
    message: Message, *, pairs: bool, traits: bool = False
) -> tuple[list[int], list[Token]]:
    """Return the keys and the tokens of `message`, in order and with duplicates."""
    workspace, key_count = _trace_message(message, pairs)
    while not traits and key_count and workspace.keys[key_count - 1] & TRAIT_MASK == TRAIT:
        key_count -= 1
    texts, zones = _format_tokens(workspace, Ints.wrap_buffer(array.array("q", range(key_count))))
    keys = workspace.keys[:key_count].tolist()
    release_workspace(workspace)
    return keys, build_named_tuples(Token, texts, zones)


def _allocate_clues(key_count: int) -> ClueBuffers:
    output = ClueBuffers()
    output.attach(
        positions=Ints.allocate(key_count),
        ham_counts=Floats.allocate(key_count),
        spam_counts=Floats.allocate(key_count),
        log_odds=Floats.allocate(key_count),
    )
    return output


def explain_class(model: ScoringModel, message: Message, code: int) -> list[ClassClue]:
    """Return the clues for the class `code` against its top rival, strongest first."""
    workspace, key_count = _trace_message(message, model.settings.pairs)
    output, labels = _allocate_clues(key_count), model.labels or ()
    clue_count = get_kernels().list_class_clues(workspace.state, model.state, code, output)
    positions, rival_counts, counts, log_odds = (
        span.view[:clue_count] for span in output.buffers.values()
    )
    label, rival = [labels[code]], [labels[output.rival] if output.rival >= 0 else None]
    tokens = _format_tokens(workspace, Ints.wrap_buffer(positions))
    clues = build_named_tuples(
        ClassClue, *tokens, label * clue_count, counts, rival * clue_count, rival_counts, log_odds
    )
    release_workspace(workspace)
    return sorted(clues, key=lambda clue: -abs(clue.log_odds))


def explain_message(model: ScoringModel, message: Message) -> list[Clue]:
    """Return a clue for each known token, strongest first. They and the prior sum to the score."""
    workspace, key_count = _trace_message(message, model.settings.pairs)
    output = _allocate_clues(key_count)
    clue_count = get_kernels().list_clues(workspace.state, model.state, output)
    positions, ham, spam, log_odds = (span.view[:clue_count] for span in output.buffers.values())
    tokens = _format_tokens(workspace, Ints.wrap_buffer(positions))
    clues = build_named_tuples(Clue, *tokens, ham, spam, log_odds)
    if penalty := workspace.scoring.unfamiliarity_penalty:
        clues.append(Clue("#unfamiliar", "header", 0.0, 0.0, -penalty))
    if adjustment := workspace.scoring.similarity_adjustment:
        label = "spam" if adjustment > 0 else "ham"
        clues.append(Clue(f"#like-own-{label}", "user", 0.0, 0.0, adjustment))
    release_workspace(workspace)
    if not model.settings.presence:
        clues = _merge_duplicate_clues(clues)
    return sorted(clues, key=lambda clue: -abs(clue[-1]))


def _merge_duplicate_clues(clues: list[Clue]) -> list[Clue]:
    clues_by_token: dict[tuple[str, str], Clue] = {}
    for clue in clues:
        subtotal = clues_by_token[clue[:2]].log_odds if clue[:2] in clues_by_token else 0.0
        clues_by_token[clue[:2]] = clue._replace(log_odds=subtotal + clue.log_odds)
    return list(clues_by_token.values())
