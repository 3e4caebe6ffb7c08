"""The app and the commands of docs/web-service.md, run verbatim under gunicorn."""

import collections
import concurrent.futures
import http.client
import importlib.util
import json
import os
import socket
import subprocess
import sys
import time

import pytest

from fastnb import Classifier
from tests.support import find_program, read_code_blocks, skip_or_fail

CODE_BLOCKS = dict(read_code_blocks("docs/web-service.md"))
WORKER_COUNT, MAX_OPEN_MODELS, TIMEOUT_SECONDS = 3, 4, 60
# The only addition to the app: response headers with the worker's PID and its open model count.
INSTRUMENTATION = """
import gc

@app.after_request
def add_debug_headers(response):
    response.headers["Worker"] = os.getpid()
    if "count" in request.args:
        response.headers["Models"] = sum(type(obj) is Classifier for obj in gc.get_objects())
    return response
"""
Response = collections.namedtuple("Response", "status body headers")


class ServiceClient:
    def __init__(self, directory):
        self.directory, self.model_directory = directory, directory / "models"

    def send_request(self, method, path, message=None):
        connection = http.client.HTTPConnection("localhost")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.settimeout(TIMEOUT_SECONDS)
            connection.sock.connect(str(self.directory / "app.sock"))
            headers = {"Content-Type": "application/json"}
            connection.request(method, f"/tenants/{path}", json.dumps(message), headers)
            response = connection.getresponse()
            data = response.read()
        is_json = response.headers.get_content_type() == "application/json"
        return Response(response.status, json.loads(data) if is_json else data, response.headers)

    def send_concurrently(self, requests):
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            return list(pool.map(lambda request: self.send_request(*request), requests))

    def send_to_all_workers(self, *request):
        """Repeat `request` until each worker has responded, since the OS picks the worker."""
        responses, deadline = {}, time.monotonic() + TIMEOUT_SECONDS
        while len(responses) < WORKER_COUNT:
            assert time.monotonic() < deadline
            for response in self.send_concurrently([request] * 8):
                responses.setdefault(response.headers["Worker"], response)
        return list(responses.values())


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    for name in ("flask", "gunicorn"):
        if not importlib.util.find_spec(name):
            skip_or_fail(name)
    directory = tmp_path_factory.mktemp("web")
    (directory / "app.py").write_text(CODE_BLOCKS["python"] + INSTRUMENTATION)
    environment = os.environ | {
        "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
        "MODELS": "models",
        "MOST_OPEN": str(MAX_OPEN_MODELS),
        "XDG_RUNTIME_DIR": str(directory),  # for gunicorn's control socket
    }
    with subprocess.Popen(
        ["sh", "-ec", CODE_BLOCKS["sh start"]], cwd=directory, env=environment
    ) as server:
        try:
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while not is_listening(directory / "app.sock"):
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
            yield ServiceClient(directory)
        finally:
            server.terminate()


def is_listening(path):
    with socket.socket(socket.AF_UNIX) as client:
        return client.connect_ex(str(path)) == 0


def test_documented_requests_succeed(service):
    find_program("curl")
    output = subprocess.check_output(["sh", "-ec", CODE_BLOCKS["sh try"]], cwd=service.directory)
    learn_result, classify_result = map(json.loads, output.splitlines())
    assert learn_result == {"new": 1, "moved": 0, "known": 0}
    assert classify_result["verdict"] == "unsure" and classify_result["log_odds"] > 0


def test_every_worker_sees_each_correction(service):
    text, reference = "kumquat marmalade offer", Classifier()
    for number, label in enumerate(["ham", "spam"] * 12):
        service.send_request("PUT", f"ann/messages/{number}/{label}", f"some {label} {number}")
        reference.learn(f"some {label} {number}", label, id=str(number))
    scores = []
    for label in ("spam", "ham", None):
        service.send_to_all_workers("POST", "ann/classify", text)  # cache the old model
        if label:
            service.send_request("PUT", f"ann/messages/x/{label}", text)
            reference.learn(text, label, id="x")
        else:
            assert service.send_request("DELETE", "ann/messages/x").body == {"known": True}
            reference.unlearn(id="x")
        scores.append(reference.score(text))
        responses = service.send_to_all_workers("POST", "ann/classify", text)
        assert [response.body["log_odds"] for response in responses] == pytest.approx(
            [scores[-1]] * WORKER_COUNT
        )
    assert scores[0] > scores[2] > scores[1]


def test_concurrent_corrections_are_learned_once_per_tenant(service):
    tenants = [f"new-{letter}" for letter in "abcdefgh"]
    requests = [
        ("PUT", f"{tenant}/messages/{number // 2}/spam", {"text": tenant[-1] * 5})
        for tenant in tenants
        for number in range(10)
    ]
    responses = service.send_concurrently(requests)
    assert {response.status for response in responses} == {200}
    assert sum(response.body["new"] for response in responses) == len(requests) // 2
    for tenant in tenants:
        with Classifier.open(service.model_directory / f"{tenant}.fastnb") as model:
            assert model.info().spam_messages == 5
            assert [name for name in tenants if model.counts(name[-1] * 5).spam] == [tenant]


def test_worker_limits_open_model_count(service):
    tenants = [f"many-{number}" for number in range(3 * WORKER_COUNT * MAX_OPEN_MODELS)]
    service.send_concurrently([("PUT", f"{tenant}/messages/1/ham", "hello") for tenant in tenants])
    responses = service.send_to_all_workers("POST", "nobody/classify?count", "hello")
    assert max(int(response.headers["Models"]) for response in responses) == MAX_OPEN_MODELS


@pytest.mark.parametrize(
    "name", ["..", "..%2Fout", "%2E%2E", "..%5Cout", "a%00", "a%0A", "Ann", "%C3%A9", "a" * 65]
)
def test_invalid_tenant_name_creates_no_file(service, name):
    initial_files = set(service.directory.rglob("*.fastnb*"))
    assert service.send_request("PUT", f"{name}/messages/1/spam", "hello").status in (400, 404)
    assert set(service.directory.rglob("*.fastnb*")) == initial_files


def test_deleted_tenant_is_treated_as_new(service):
    service.send_request("PUT", "gone/messages/1/spam", "hello")
    service.send_to_all_workers("POST", "gone/classify", "hello")
    (service.model_directory / "gone.fastnb").unlink()
    for response in service.send_to_all_workers("POST", "gone/classify", "hello"):
        assert response.body == {"verdict": "unsure", "log_odds": 0, "probability": 0.5}
    assert service.send_request("DELETE", "gone/messages/1").body == {"known": False}
    assert not (service.model_directory / "gone.fastnb").exists()
    assert service.send_request("PUT", "gone/messages/1/spam", "hello").body["new"] == 1


def test_invalid_message_returns_400(service):
    response = service.send_request("PUT", "bad/messages/1/spam", {"author": {"name": "bob"}})
    assert response.status == 400 and "author" in response.body["error"]
