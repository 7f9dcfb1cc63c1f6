"""The operator's page, on loopback. It knows no ROS."""

import hmac
import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote, urlsplit

from real.task import LABELS
from real.teleop import EPISODE_BUTTONS, REQUESTS
from vla.errors import HoneError
from vla.files import to_json

_FILES = {
    "/": ("index.html", "text/html"),
    "/console.css": ("console.css", "text/css"),
    "/console.js": ("console.js", "text/javascript"),
}
"""Static files, which hold no data. Everything else needs the token."""
_HOSTS = ("127.0.0.1", "localhost")
_CONTENT_POLICY = "default-src 'self'; img-src blob: data:; frame-ancestors 'none'; base-uri 'none'"
_MAX_BODY = 4096


class ConsoleBackend(Protocol):
    """What the page reads and controls. It is called from many threads."""

    def state(self) -> dict[str, Any]: ...

    def frame(self, camera: str) -> bytes | None:
        """A JPEG."""

    def ask(self, request: str) -> str:
        """A request, an episode button or a first-run answer. Returns any refusal."""

    def correct(self, number: int, label: str) -> str:
        """Relabel or discard an episode. Returns why the job could not be asked, if so."""

    def keys(self, window: str, stick: Sequence[float], down: set[str], claim: bool) -> bool:
        """Returns whether that window drives."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version, timeout, disable_nagle_algorithm = "HTTP/1.1", 10, True

    def __init__(self, backend: ConsoleBackend, token: str, *arguments: Any) -> None:
        self._backend, self._token = backend, token
        with suppress(ConnectionError):  # Also what a backend raises once it has closed.
            super().__init__(*arguments)

    def do_GET(self) -> None:
        camera = self.path.removeprefix("/camera/")
        if not self._admitted(needs_token=self.path not in _FILES):
            return
        if self.path in _FILES:
            name, kind = _FILES[self.path]
            self._reply(Path(__file__).with_name(name).read_bytes(), f"{kind}; charset=utf-8")
        elif self.path == "/state":
            self._reply(to_json(self._backend.state()).encode())
        elif camera != self.path and (frame := self._backend.frame(unquote(camera))):
            self._reply(frame, "image/jpeg")
        else:
            self._refuse(HTTPStatus.NOT_FOUND, "There is nothing of that name.")

    def do_POST(self) -> None:
        if not self._admitted(needs_token=True):
            return
        size = self.headers.get("Content-Length", "0")
        if not size.isdecimal() or int(size) > _MAX_BODY:
            return self._refuse(HTTPStatus.BAD_REQUEST, f"Send at most {_MAX_BODY} bytes.")
        body, refusal = self.rfile.read(int(size)), ""
        if self.path[1:] in (*REQUESTS, *EPISODE_BUTTONS):
            refusal = self._backend.ask(self.path[1:])
        elif self.path == "/keys" and (keys := _keys(body)):
            return self._reply(to_json({"drives": self._backend.keys(*keys)}).encode())
        elif self.path == "/answer" and (text := _answer(body)):
            refusal = self._backend.ask(text)
        elif self.path == "/correct" and (correction := _correction(body)):
            refusal = self._backend.correct(*correction)
        else:
            return self._refuse(HTTPStatus.BAD_REQUEST, "The console has no such request.")
        self._reply(to_json({"refusal": refusal}).encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _admitted(self, *, needs_token: bool) -> bool:
        """A page elsewhere can reach loopback, by a form or by a name that it has pointed here."""
        host, name = self.headers.get("Host", ""), None
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname
        given = self.headers.get("Authorization", "").encode()
        if name not in _HOSTS or self.headers.get("Origin", f"http://{host}") != f"http://{host}":
            self._refuse(HTTPStatus.FORBIDDEN, "Only the console's own page may ask.")
        elif needs_token and not hmac.compare_digest(given, f"Bearer {self._token}".encode()):
            self._refuse(HTTPStatus.UNAUTHORIZED, "Open the link that the command printed.")
        else:
            return True
        return False

    def _refuse(self, status: HTTPStatus, reason: str) -> None:
        self._reply(to_json({"refusal": reason}).encode(), status=status)

    def _reply(
        self, body: bytes, kind: str = "application/json", status: HTTPStatus = HTTPStatus.OK
    ) -> None:
        self.send_response(status)
        for name, value in {
            "Content-Type": kind,
            "Content-Length": str(len(body)),
            "Cache-Control": "no-store",
            "Content-Security-Policy": _CONTENT_POLICY,
            "X-Content-Type-Options": "nosniff",
            "Connection": "keep-alive" if status == HTTPStatus.OK else "close",
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def _keys(body: bytes) -> tuple[str, list[float], set[str], bool] | None:
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        data = json.loads(body)
        if len(data["stick"]) == 6 and {*data["stick"]} <= {-1, 0, 1}:
            down = {*data["down"]} & {"hold", "open", "close"}
            return str(data["window"]), data["stick"], down, bool(data.get("claim"))
    return None


def _answer(body: bytes) -> str | None:
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        text = json.loads(body)["text"]
        if isinstance(text, str) and text not in (*REQUESTS, *EPISODE_BUTTONS):
            return text
    return None


def _correction(body: bytes) -> tuple[int, str] | None:
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        data = json.loads(body)
        if type(data["number"]) is int and data["label"] in LABELS:
            return data["number"], data["label"]
    return None


@contextmanager
def serving(backend: ConsoleBackend, port: int, token: str) -> Iterator[str]:
    """Yields the link to open. A browser never sends its last part, which is the token."""
    try:
        server = ThreadingHTTPServer((_HOSTS[0], port), partial(_Handler, backend, token))
    except OSError as error:
        raise HoneError(
            f"The console cannot have port {port} ({error.strerror}). Choose another console.port."
        ) from error
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield f"http://{_HOSTS[0]}:{server.server_port}/#{token}"
        finally:
            server.shutdown()
