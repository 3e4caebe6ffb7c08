"""The process in which one peer runs, under the peers' own Python. remote.py is its client."""

import os
import pickle
import sys
import time


def serve_requests() -> None:
    """Construct a peer, and then time `function(peer, *arguments)` for each request."""
    with open(os.dup(1), "wb") as reply_pipe:
        os.dup2(2, 1)  # keep the libraries' output out of `reply_pipe`
        peer_class, arguments = pickle.load(sys.stdin.buffer)
        peer = peer_class(*arguments)
        while sys.stdin.buffer.peek(1):
            function, arguments = pickle.load(sys.stdin.buffer)
            start = time.perf_counter()
            result = function(peer, *arguments)
            pickle.dump((time.perf_counter() - start, result), reply_pipe)
            reply_pipe.flush()
            del result, arguments  # otherwise the next call's time would include freeing them
