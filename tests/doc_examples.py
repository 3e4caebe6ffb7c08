"""Run a page's `python` and `sh` blocks, and compare their output with the documented output.

A comment after a `print(...)` is the exact output of that call. An `output` block is the standard
output of the preceding block, in which `...` matches any text and trailing spaces are ignored.
"""

import ast
import io
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import time
import tokenize
from pathlib import Path
from typing import NamedTuple

RECORDER_PATH = Path(__file__).with_name("record_prints.py")
TIMEOUT_SECONDS = 300


class Example(NamedTuple):
    language: str
    code: str
    output: str | None


def extract_examples(blocks):
    return [
        Example(language, code, next_text if next_language == "output" else None)
        for (language, code), (next_language, next_text) in itertools.pairwise([*blocks, ("", "")])
        if language in ("python", "sh")
    ]


def parse_expected_prints(code):
    """Return the trailing comment of each `print` call, keyed by the call's first line number."""
    comments = {
        token.start[0]: token.string.removeprefix("# ")
        for token in tokenize.generate_tokens(io.StringIO(code).readline)
        if token.type == tokenize.COMMENT
    }
    return {
        node.lineno: comments[node.end_lineno]
        for node in ast.walk(ast.parse(code))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "print"
        if node.end_lineno in comments
    }


def strip_trailing_spaces(text):
    return "\n".join(line.rstrip() for line in text.rstrip().splitlines())


def is_output_match(expected, actual):
    pattern = ".*".join(map(re.escape, strip_trailing_spaces(expected).split("...")))
    return re.fullmatch(pattern, strip_trailing_spaces(actual), re.DOTALL) is not None


def capture_output(command, directory):
    """Run `command` and return its stdout. Terminate a server once it logs "listening on"."""
    search_path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    deadline, is_serving = time.monotonic() + TIMEOUT_SECONDS, False
    with subprocess.Popen(
        command, cwd=directory, env=os.environ | {"PATH": search_path}, process_group=0, **pipes
    ) as child:
        try:
            while time.monotonic() < deadline:
                try:
                    stdout, stderr = child.communicate(timeout=0.1)
                except subprocess.TimeoutExpired as timeout_error:
                    if not is_serving and (
                        is_serving := b"listening on" in (timeout_error.stderr or b"")
                    ):
                        os.killpg(child.pid, signal.SIGTERM)
                else:
                    assert is_serving or child.returncode == 0, stderr.decode()
                    return stdout.decode()
            raise TimeoutError(f"the example did not exit within {TIMEOUT_SECONDS} seconds")
        finally:
            if child.returncode is None:
                os.killpg(child.pid, signal.SIGKILL)


def find_output_mismatches(example, directory):
    """Run `example` in `directory`, and return each (expected, actual) pair that differs."""
    is_python, record_path = example.language == "python", directory / ".printed"
    (directory / "example").write_text(example.code)
    command = (
        [sys.executable, RECORDER_PATH, "example", record_path]
        if is_python
        else ["sh", "-e", "example"]
    )
    print(example.code)  # pytest reports it if the test fails
    output = capture_output(command, directory)
    mismatches = []
    if is_python:
        actual_by_line = json.loads(record_path.read_text())
        record_path.unlink()
        for line_number, expected in parse_expected_prints(example.code).items():
            if (actual := actual_by_line.get(str(line_number), "").removesuffix("\n")) != expected:
                mismatches.append((expected, actual))
    if example.output is not None and not is_output_match(example.output, output):
        mismatches.append((example.output, output))
    return mismatches
