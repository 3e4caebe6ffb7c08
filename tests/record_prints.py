"""Run a Python file, and write its printed output as JSON, keyed by line number.

python record_prints.py PROGRAM RECORD
"""

import builtins
import collections
import io
import json
import runpy
import sys
from pathlib import Path


def record_prints(program_path):
    output_by_line = collections.defaultdict(str)

    def print_and_record(*values, **options):
        buffer = io.StringIO()
        builtins.print(*values, **options | {"file": buffer})
        output_by_line[sys._getframe(1).f_lineno] += buffer.getvalue()
        builtins.print(*values, **options)

    sys.argv = [program_path]
    sys.path[0] = str(Path(program_path).parent)
    runpy.run_path(program_path, {"print": print_and_record}, "__main__")
    return output_by_line


if __name__ == "__main__":
    program_path, record_path = (Path(name).resolve() for name in sys.argv[1:])
    record_path.write_text(json.dumps(record_prints(str(program_path))))
