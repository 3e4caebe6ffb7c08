import time

import pytest

from tests.support import start_command


@pytest.fixture
def start_server(model_path, tmp_path):
    """Return a function that starts a server on loopback or a Unix socket. Teardown stops it."""
    servers = []

    def start_and_wait(*options):
        log_path = tmp_path / f"server-{len(servers)}.log"
        with log_path.open("wb") as log_file:
            server = start_command(
                "serve",
                "--model",
                model_path,
                *(options or ("--port", 0)),
                stderr=log_file,
                stdin=None,
                stdout=None,
            )
        servers.append(server)
        while "listening on" not in (log_text := log_path.read_text()):
            assert server.poll() is None, log_text
            time.sleep(0.01)
        server.log_path, address = log_path, log_text.split()[-1]
        server.port = int(address.rpartition(":")[2]) if ":" in address else None
        return server

    yield start_and_wait
    for server in servers:
        server.terminate()
        assert server.wait(90) == 0
