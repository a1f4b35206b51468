"""Whom the server answers, and where it reads and writes."""

import json
import socket
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from support import as_material, bumpy, contents

from svcap import Material
from svcap.ui import server
from svcap.ui.session import Session


@pytest.fixture
def call(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(server, "MAX_UPLOAD_BYTES", 1_000_000)
    as_material(bumpy(), photo={"sha256": "p"}).save(tmp_path / "m")
    address = urlsplit(serve(tmp_path / "m"))

    def request(path, body=None, **headers):
        connection = HTTPConnection(address.netloc)
        headers = {"X-Token": address.query.removeprefix("token="), "Content-Type": "application/json"} | headers
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection.request("GET" if body is None else "POST", path, data, {k: v for k, v in headers.items() if v})
        response = connection.getresponse()
        text = response.read()
        connection.close()
        return response.status, json.loads(text) if text[:1] != b"<" else text

    request.address = address
    return request


def test_only_its_own_page_is_answered(call):
    port = call.address.port
    assert call.address.hostname == "127.0.0.1"
    assert call(f"/?{call.address.query}")[0] == call("/state", Origin=f"http://127.0.0.1:{port}")[0] == 200
    assert call("/")[0] == call("/?token=%C3%A9")[0] == 403
    for headers in (
        {"X-Token": None},
        {"X-Token": "wrong"},
        {"Origin": "http://example.test"},
        {"Origin": "null"},
        {"Origin": f"http://127.0.0.1:{port + 1}"},
        {"Host": f"example.test:{port}"},
    ):
        for path, body in ("/state", None), ("/material", None), ("/upload", b"x"), ("/do/save", {"folder": "a"}):
            assert call(path, body, **headers)[0] == 403, (path, headers)
    assert not contents(Path())


def test_nothing_is_read_or_written_outside_its_folder(call, tmp_path):
    Path("link").symlink_to(tmp_path)
    before = contents(tmp_path / "m")
    for folder in ("../out", str(tmp_path / "out"), "link/out", ".", "../m"):
        assert "not inside" in call("/do/save", {"folder": folder, "force": True})[1]["error"]
        export = {"folder": "a", "target": "pbr", "output": folder}
        assert "not inside" in call("/do/export", export)[1]["error"]
    for options in {"heal": str(tmp_path / "m/diffuse.png")}, {"where": "../m/diffuse.png"}, {"heal": 0}, {"size": 9}:
        assert call("/do/edit", options)[0] == 400
    assert call("/upload?name=../../../../x.jpg", b"x") == (200, 0)
    assert [path.name for path in Path("svcap-ui").rglob("*.jpg")] == ["_._.._.._.._x.jpg"]
    assert {path.name for path in tmp_path.iterdir()} == {"m", "work"}
    assert contents(tmp_path / "m") == before


def test_too_large_an_upload_is_refused_unread(call):
    assert call("/upload", b"", **{"Content-Length": "1000001"}) == (413, {"error": "a file may have at most 1 MB"})


def test_an_error_is_in_the_command_lines_words_and_changes_nothing(call, svcap, tmp_path):
    before = call("/state")
    status, answer = call("/do/edit", {"planks": "60x10"})
    assert status == 400
    assert svcap("edit", tmp_path / "m", "-o", "a", "--planks", "60x10").stderr == f"svcap: {answer['error']}\n"
    assert call("/state") == before


def test_it_replaces_only_what_it_saved_and_nobody_has_changed(call):
    as_material(bumpy()).save("theirs")
    assert "--force" in call("/do/save", {"folder": "theirs"})[1]["error"]
    for _ in range(2):
        assert call("/do/edit", {"brightness": -0.5})[0] == call("/do/save", {"folder": "ours"})[0] == 200
    assert len(Material.load("ours").record["edits"]) == 2
    Path("ours/previews/left.jpg").write_bytes(b"retouched")
    assert "was edited" in call("/do/save", {"folder": "ours"})[1]["error"]
    assert call("/do/save", {"folder": "ours", "force": True})[0] == 200


def test_a_large_material_is_shown_small_and_saved_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("svcap.ui.materials.WORKING_SIZE", 64)
    as_material(bumpy()).save("m")
    session = Session([Path("m")])
    for options in {"crop": [0, 0, 100, 90]}, {"relief": 2.0}:
        session.edit(options)
    assert session.material()["pixels"] == (100, 90)
    assert session._materials.working(session.recipe).material.shape == (58, 64)
    assert len(session.unsaved_commands) == 2
    session.save(Path("out"), force=False)
    assert (Material.load("out").shape, session.unsaved_commands) == ((90, 100), [])


def test_bad_arguments_get_one_line(svcap, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, cause in ([tmp_path / "gone.jpg"], "gone.jpg"), (["--port", taken.getsockname()[1]], "in use"):
            result = svcap("ui", "--no-open", *arguments)
            assert (result.exit_code, len(result.output.splitlines())) == (1, 1)
            assert cause in result.output
