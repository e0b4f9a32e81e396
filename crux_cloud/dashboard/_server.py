"""The WSGI app: static files, and `POST api/<operation>`."""

from __future__ import annotations

import hmac
import json
import logging
from collections.abc import Iterable
from pathlib import Path
from wsgiref.types import StartResponse, WSGIEnvironment

from werkzeug.exceptions import HTTPException
from werkzeug.utils import redirect
from werkzeug.wrappers import Request, Response

from crux_cloud._errors import CruxError
from crux_cloud._http import to_problem
from crux_cloud.operations import Operator, Target

from ._calls import call_operation

logger = logging.getLogger("crux_cloud")

_STATIC = Path(__file__).with_name("static")
# Not `mimetypes`: it asks the system, and some say that .js is text/plain, which a browser won't run.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_MAX_BODY = 8 * 2**20  # More than Lambda takes, so that the limit that is met is the real one.
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Dashboard:
    """A WSGI app with a stack's pages and operations, to be served behind a check of Host and Origin.

    The files hold no data, so only the operations need the `token`.
    """

    def __init__(self, target: Target, token: str | None = None) -> None:
        self._operator = Operator(target)
        self._token = token
        self._files = {
            f"/{path.relative_to(_STATIC).as_posix()}": path for path in _STATIC.rglob("*") if path.suffix in _TYPES
        }

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request = Request(environ)
        try:
            response = self._operate(request) if request.path.startswith("/api/") else self._file(request)
        except CruxError as error:
            response = _problem(error)
        except HTTPException:
            response = _problem(CruxError("The request's body can't be read.", code="invalid_request"))
        except Exception as error:
            logger.exception("An operation failed")
            response = _problem(CruxError(f"{type(error).__name__}: {error}", code="internal"))
        response.headers.update(_HEADERS)
        return response(environ, start_response)

    def _file(self, request: Request) -> Response:
        if not request.environ["PATH_INFO"]:  # The page's links are relative to a folder.
            return redirect(f"{request.script_root}/")
        path = self._files.get("/index.html" if request.path == "/" else request.path)
        if path is None or request.method not in ("GET", "HEAD"):
            raise CruxError("There is no such page.", code="not_found")
        return Response(path.read_bytes(), mimetype=_TYPES[path.suffix])

    def _operate(self, request: Request) -> Response:
        authorization = request.headers.get("Authorization", "").encode()
        if self._token is not None and not hmac.compare_digest(authorization, f"Bearer {self._token}".encode()):
            raise CruxError("Open the link that `crux dashboard` printed, with its token.", code="unauthorized")
        if self._token is not None and request.path == "/api/create_key":  # The key would outlast the token.
            raise CruxError("Make a key with `crux keys create`.", code="forbidden")
        if request.method != "POST":
            raise CruxError("An operation is called with POST.", code="invalid_request")
        # A form on another site can't send this type.
        if request.mimetype != "application/json":
            raise CruxError("Content-Type must be application/json.", code="unsupported_media_type")
        body = read_body(request, _MAX_BODY)
        if body is None:
            raise CruxError(f"A body can have at most {_MAX_BODY:,} bytes.", code="too_large")
        result = call_operation(self._operator, request.path.removeprefix("/api/"), body)
        return Response(result, mimetype="application/json")


def read_body(request: Request, limit: int) -> bytes | None:
    """Return the request's body, or None if it has more than `limit` bytes."""
    # A body of unknown length is cut off at the limit, so one byte more tells that it was too long.
    request.max_content_length = limit + 1
    if (request.content_length or 0) > limit:
        return None
    body = request.get_data()
    return body if len(body) <= limit else None


def _problem(error: CruxError) -> Response:
    # The public API hides what AWS said. Here the reader is the one whose credentials were refused.
    problem = to_problem(error) | {"detail": str(error)}
    return Response(json.dumps(problem), problem["status"], mimetype="application/problem+json")
