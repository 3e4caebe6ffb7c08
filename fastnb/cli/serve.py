"""`fastnb serve`: answer spamd clients on a Unix socket or a TCP port."""

import logging
import os
import signal
import sys

from fastnb import Classifier, Error
from fastnb.cli.defaults import create_default_directory, warn_if_undertrained
from fastnb.cli.options import CommandParser, get_setting_overrides
from fastnb.delivery.model_registry import ModelRegistry
from fastnb.delivery.server import prepare_process, run_server

_MAX_PORT = 65535  # TCP's port numbers have 16 bits


def _check_users_directory(directory: str, *, create: bool) -> None:
    if create and not os.path.exists(directory):
        os.mkdir(directory, 0o700)
    if not os.path.isdir(directory):
        raise Error(f"--users needs a directory, and there is none at {directory}")


def run_serve(arguments: list[str]) -> None:
    """Serve until SIGTERM or SIGINT, with one line on standard error for each request."""
    parser = CommandParser("serve", "--socket /run/fastnb/socket --allow-learn")
    address_group = parser.add_mutually_exclusive_group(required=True)
    address_group.add_argument(
        "--socket", metavar="PATH", help="a Unix socket, for its owner and group"
    )
    address_group.add_argument("--port", metavar="N", type=int, help="a TCP port; spamd's is 783")
    parser.add_argument("--host", default="127.0.0.1", help="the address for --port (127.0.0.1)")
    parser.add_argument("--users", metavar="DIRECTORY", help="one model per User, over --model")
    parser.add_flag("--allow-learn", "let every client train a model, and create it if missing")
    parser.add_argument("--metrics-port", metavar="N", type=int, help="serve Prometheus metrics")
    parser.add_argument(
        "--metrics-host", metavar="HOST", default="127.0.0.1", help="its address (127.0.0.1)"
    )
    parser.add_setting_options(["threshold"])
    options = parser.parse_args(arguments)
    for flag, port in (("--port", options.port), ("--metrics-port", options.metrics_port)):
        if not 0 <= (port or 0) <= _MAX_PORT:
            parser.error(f"{flag} must be from 0 to {_MAX_PORT}, got {port}")
    allow_learn, settings = options.allow_learn, get_setting_overrides(options)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until there are models to reopen
    prepare_process()
    if options.users is not None:
        _check_users_directory(options.users, create=allow_learn)
    if allow_learn:
        create_default_directory(options.model)
        Classifier.open(options.model, create=True)
    registry = ModelRegistry(options.model, options.users, settings, allow_learn=allow_learn)
    warn_if_undertrained(registry.site_classifier.info())
    logging.basicConfig(stream=sys.stderr, level=logging.INFO, format="fastnb: %(message)s")
    metrics_address = (
        None if options.metrics_port is None else (options.metrics_host, options.metrics_port)
    )
    run_server(registry, options.socket or (options.host, options.port), metrics_address)
