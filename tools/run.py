"""Check the Python version, then run a task from tasks.py.

Every Python version must parse this file, so that an old one prints the message below instead of
raising SyntaxError.
"""

import sys

if __name__ == "__main__":
    if sys.version_info < (3, 15):  # noqa: UP036
        sys.exit("fastnb needs Python 3.15 or later, and this is Python " + sys.version.split()[0])
    from tasks import main

    main(sys.argv[1:])
