import threading

import pytest

from svcap.ui.server import listen
from svcap.ui.session import Session


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Starts `svcap ui`'s server on these paths, in a folder of its own, and gives the page's address."""
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    servers = []

    def start(*paths):
        server, address = listen(Session(paths))
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        servers.append(server)
        return address

    yield start
    for server in servers:
        server.shutdown()
