"""The web server of `svcap ui`. It answers only its own page: on 127.0.0.1, and with a token."""

import os
import secrets
import socket
import threading
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

from flask import Flask, Response, abort, jsonify, request
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from werkzeug.exceptions import HTTPException
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server

from svcap.errors import SvcapError, describe, needs_memory
from svcap.export import FOLDER_TARGETS
from svcap.network.device import tune_cpu
from svcap.rendering.viewer.page import document
from svcap.ui.session import Session

ADDRESS = "127.0.0.1"
MAX_UPLOAD_BYTES = 500_000_000
HEADERS = {"Cache-Control": "no-store", "X-Frame-Options": "DENY", "X-Content-Type-Options": "nosniff"}
Hex = Annotated[str, Field(pattern="^[0-9a-f]{6}$")]
Upload = Annotated[int, Field(ge=0, strict=True)]  # the page refers to a file only by its upload's index, never by path
Name = Annotated[str, Field(min_length=1, max_length=1000, pattern=r"^[^\x00]*$")]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _Estimate(_Request):
    """Keywords of `svcap.infer`; null restores the default."""

    corners: Annotated[list[float], Field(min_length=8, max_length=8)] | None = None
    fov: float | None = None
    metal: Literal["yes", "no"] | None = None


class _Edit(_Request):
    """Keywords of `svcap.edit`."""

    width_cm: float | None = None
    heal: Upload | None = None
    crop: list[int] | None = None
    rotate: float | None = None
    metal: Literal["yes", "no"] | None = None
    specular: float | None = None
    colour: Hex | None = None
    brightness: float | None = None
    roughness: float | None = None
    roughness_contrast: float | None = None
    relief: float | None = None
    where: Hex | Upload | None = None
    even: float | None = None
    tileable: bool | None = None
    grow: float | None = None
    planks: Name | None = None
    herringbone: bool | None = None
    seed: int | None = None


class _Save(_Request):
    folder: Name
    force: bool = False


class _Export(_Save):
    target: str
    output: Name


class _UnloggedHandler(WSGIRequestHandler):
    def log_request(self, *_: Any) -> None:
        """Logs nothing, since URLs contain the token."""


def make_app(session: Session, token: str) -> Flask:
    app, lock, uploads = Flask(__name__, static_folder=None), threading.Lock(), list[Path]()
    app.config["MAX_CONTENT_LENGTH"] = MAX_UPLOAD_BYTES

    def uploaded(number: int) -> Path:
        return uploads[number] if number < len(uploads) else abort(400, "there is no such upload")

    def edit(body: Any) -> None:
        options = _Edit.model_validate(body).model_dump(exclude_none=True)
        session.edit(options | {n: uploaded(options[n]) for n in ("heal", "where") if isinstance(options.get(n), int)})

    def save(body: Any) -> None:
        options = _Save.model_validate(body)
        session.save(Path(options.folder), options.force)

    def export(body: Any) -> None:
        options = _Export.model_validate(body)
        if options.target not in ("gltf", *FOLDER_TARGETS):
            abort(400, "there is no such target")
        session.export(Path(options.folder), options.target, Path(options.output), options.force)

    actions: dict[str, Callable[[Any], None]] = {
        "take": lambda body: session.set_waiting([*map(uploaded, TypeAdapter(list[Upload]).validate_python(body))]),
        "start": lambda lamp: session.start(bool(lamp)),
        "estimate": lambda body: session.estimate(_Estimate.model_validate(body).model_dump(exclude_unset=True)),
        "edit": edit,
        "undo": lambda _: session.step(-1),
        "redo": lambda _: session.step(1),
        "name": lambda body: session.name(Path(_Save.model_validate(body).folder)),
        "save": save,
        "export": export,
    }

    @app.before_request
    def authenticate() -> None:
        """Checks Host against DNS rebinding, Origin against cross-site requests, and the token. No cookie is used."""
        hosts = [f"{name}:{request.environ['SERVER_PORT']}" for name in (ADDRESS, "localhost")]
        if request.headers.get("Host") not in hosts or request.origin not in (None, f"http://{request.host}"):
            abort(403, "this is not svcap's own page")
        given = request.args.get("token", "") if request.path == "/" else request.headers.get("X-Token", "")
        if not secrets.compare_digest(given.encode(), token.encode()):
            abort(403, "open the address that svcap ui printed, with its token")

    @app.after_request
    def with_headers(response: Response) -> Response:
        response.headers.update(HEADERS)
        return response

    @app.errorhandler(Exception)
    def error_as_json(error: Exception) -> tuple[Response, int]:
        if isinstance(error, HTTPException):
            too_large = f"a file may have at most {MAX_UPLOAD_BYTES // 10**6} MB"
            return jsonify(error=too_large if error.code == 413 else error.description), error.code or 500
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            return jsonify(error=f"{' '.join(map(str, first['loc'][:1]))}: {first['msg'].lower()}"), 400
        if isinstance(error, SvcapError | OSError):
            return jsonify(error=describe(error)), 400
        app.logger.error("a fault in svcap", exc_info=error)
        return jsonify(error=f"a fault in svcap: {error!r}"), 500

    @app.get("/")
    def page() -> Response:
        controls, *scripts = (_read_resource(name) for name in ("controls.html", "brush.js", "ui.js"))
        return Response(document(None, controls, "".join(scripts)), mimetype="text/html")

    @app.get("/state")
    def state() -> Response:
        return jsonify(session.state())

    @app.get("/material")
    def material() -> Response:
        with lock, needs_memory():
            return jsonify(session.material())

    @app.post("/upload")
    def upload() -> Response:
        path = session.store(request.args.get("name", ""), request.get_data())
        with lock:
            uploads.append(path)
            return jsonify(len(uploads) - 1)

    @app.post("/do/<name>")
    def do(name: str) -> Response:
        action, body = actions.get(name) or abort(404), request.get_json()
        with lock, needs_memory():
            tune_cpu()  # the settings are per thread
            session.progress = "working", 0
            try:
                action(body)
            finally:
                session.progress = None
            return jsonify(session.state())

    return app


def _read_resource(name: str) -> str:
    return (files(__package__) / name).read_text(encoding="utf-8")


def listen(session: Session, port: int = 0) -> tuple[BaseWSGIServer, str]:
    """Binds a server to `port`, or to any free one if 0. Returns it, not yet serving, with the page's URL."""
    token = secrets.token_urlsafe(24)
    try:
        with socket.create_server((ADDRESS, port)) as bound:  # on failure, Werkzeug would print and exit
            app, port = make_app(session, token), bound.getsockname()[1]
            server = make_server(ADDRESS, port, app, threaded=True, request_handler=_UnloggedHandler, fd=bound.fileno())
    except OSError as error:
        raise SvcapError(f"cannot listen on port {port}: {os.strerror(error.errno or 0).lower()}") from None
    return server, f"http://{ADDRESS}:{port}/?token={token}"
