import contextlib
import http.client
import re

from prometheus_client.parser import text_string_to_metric_families

from tests.support import HAM, SPAM, assert_fails
from tools.spamd_client import build_request, build_tell_request, open_connection, send_request


def get_metrics_port(server):
    return int(re.search(r"http://127\.0\.0\.1:(\d+)/metrics", server.log_path.read_text())[1])


def fetch_page(server, path):
    with contextlib.closing(
        http.client.HTTPConnection("127.0.0.1", get_metrics_port(server))
    ) as client:
        client.request("GET", path)
        response = client.getresponse()
        return response.status, response.read().decode()


def fetch_counters(server):
    """Return the non-zero counters, keyed by name and label values."""
    families = list(text_string_to_metric_families(fetch_page(server, "/metrics")[1]))
    assert [family.type for family in families] == ["counter"] * 3
    samples = [sample for family in families for sample in family.samples if sample.value]
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples}


def test_metrics_count_verdicts_corrections_and_errors(start_server, model_path):
    server = start_server("--port", 0, "--metrics-port", 0, "--allow-learn")
    assert fetch_counters(server) == {}
    for data in [
        *(build_request("CHECK", mail, "User: ann") for mail in (SPAM, SPAM, HAM)),
        *(build_tell_request(SPAM, label) for label in ("spam", "spam", "ham")),
        build_request("TELL", SPAM, "Remove: local"),
        b"PING SPAMC/1.5\r\n\r\n",
        b"NONSENSE\r\n",
    ]:
        send_request(server.port, data)
    model_path.unlink()
    send_request(server.port, build_request("CHECK", SPAM))
    assert fetch_counters(server) == {
        ("fastnb_verdicts_total", "spam"): 2,
        ("fastnb_verdicts_total", "ham"): 1,
        ("fastnb_corrections_total", "spam"): 1,
        ("fastnb_corrections_total", "unchanged"): 1,
        ("fastnb_corrections_total", "ham"): 1,
        ("fastnb_corrections_total", "forgotten"): 1,
        ("fastnb_errors_total", "bad_request"): 1,
        ("fastnb_errors_total", "model"): 1,
    }


def test_metrics_endpoint_tolerates_bad_clients(start_server, model_path):
    server = start_server("--port", 0, "--metrics-port", 0)
    port = get_metrics_port(server)
    with open_connection(port):
        assert b"Spam: True" in send_request(server.port, build_request("CHECK", SPAM))
        assert b"400" in send_request(port, b"nonsense\r\n")
    assert fetch_page(server, "/other")[0] == 404
    assert fetch_counters(server) == {("fastnb_verdicts_total", "spam"): 1}
    assert "in use" in assert_fails(
        "serve", "--model", model_path, "--port", 0, "--metrics-port", port
    )
