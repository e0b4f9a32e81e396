import json
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import httpx
import pytest

from crux_cloud._util.event_loop import await_on_event_loop
from examples import catalog
from examples.catalog import app, price_change


class Supplier(BaseHTTPRequestHandler):
    """Busy the first time that it is asked for tea."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        product = self.path.removeprefix("/prices/")
        is_busy = product == "tea" and "tea" not in self.server.asked
        self.server.asked.append(product)
        self.server.connections.add(self.client_address)
        body = json.dumps({"amount": self.server.prices[product]}).encode()
        self.send_response(503 if is_busy else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def supplier(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Supplier) as server:
        server.prices, server.asked, server.connections = {"tea": "2.10", "jam": "3.00", "rye": "1.50"}, [], set()
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        client = httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{server.server_port}",
            limits=httpx.Limits(keepalive_expiry=None),  # The cloud's clock leaps.
            trust_env=False,
        )
        monkeypatch.setattr(catalog, "http", client)
        yield server
        await_on_event_loop(client.aclose())
        server.shutdown()


def test_steps_share_connections_across_retries_and_suspensions(local_cloud, faults, supplier):
    cloud = local_cloud(app, faults=faults)
    run = price_change.trigger(["tea", "jam", "rye"])
    cloud.advance("12h")
    supplier.prices |= {"tea": "2.35", "rye": "1.40"}
    cloud.advance("2d")

    assert app.runs.wait(run.id) == Decimal("0.15")
    assert len(supplier.connections) <= 3
    assert len(supplier.asked) >= 7 if faults else len(supplier.asked) == 7
