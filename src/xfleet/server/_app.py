"""The routes, and who may ask for them."""

import json
import logging
import secrets
import socket
from functools import partial
from urllib.parse import quote, urlsplit

import flask
from flask import Response, abort, request
from werkzeug.serving import BaseWSGIServer, make_server

from xfleet import StorageError, UsageError, XfleetError
from xfleet.fleet import Fleet
from xfleet.report import content_policy, template
from xfleet.server._site import Site, TimelineRequest
from xfleet.store import DamagedFileError

_LOOPBACK = "127.0.0.1"
# With any port, so that it can be reached through a tunnel.
_OWN_NAMES = [_LOOPBACK, "localhost"]
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "SAMEORIGIN",
}
_UNFOLD_TRACKS = json.dumps([{"id": "dev.perfetto.ExpandTracksByRegex", "args": [".*"]}])
# Embedded, Perfetto loads no analytics.
_VIEW = f"mode=embedded&startupCommands={quote(_UNFOLD_TRACKS)}"


def listen(fleet: Fleet, port: int, viewer: str) -> tuple[BaseWSGIServer, str]:
    """A server on loopback, which has yet to be run, and the only link that opens it.

    `viewer` is the address of Perfetto.
    """
    # In the path and not in a cookie, which a browser would send to every port of this machine.
    root = f"/{secrets.token_hex(16)}/"
    app = create_app(Site(fleet), viewer, root)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise XfleetError(
            f"cannot listen on port {port} ({error.strerror}): try --port 0"
        ) from None
    with listener:
        server = make_server(_LOOPBACK, port, app, threaded=True, fd=listener.fileno())
    return server, f"http://{_LOOPBACK}:{server.port}{root}"


def create_app(site: Site, viewer: str, root: str) -> flask.Flask:
    address = urlsplit(viewer)
    if address.scheme not in ("http", "https") or not address.hostname or address.fragment:
        raise UsageError(f"the viewer is an address such as https://ui.perfetto.dev, not {viewer}")
    app = flask.Flask(__name__, static_folder=None)
    app.before_request(partial(_refuse_strangers, root))
    app.after_request(_add_headers)
    app.register_error_handler(XfleetError, _explain)

    @app.get(root)
    @app.get(f"{root}report.html")
    def report() -> Response:
        version, html = site.page(request.args.getlist("run"))
        response = Response(html)
        response.set_etag(version)
        response.make_conditional(request)
        return response

    @app.get(f"{root}timeline")
    def timeline() -> str:
        frames = f"frame-src {address.scheme}://{address.netloc}"
        policy = content_policy("timeline.js", "connect-src 'self'", frames)
        return template("timeline").render(policy=policy, viewer=f"{viewer}#!/viewer?{_VIEW}")

    @app.get(f"{root}trace")
    def trace() -> Response:
        data, about = site.trace(_asked(), "whole" in request.args)
        headers = {"X-Timeline": json.dumps(about)}  # Which is ASCII, on one line.
        return Response(data, headers=headers, mimetype="application/octet-stream")

    @app.get(f"{root}<path:name>")
    def stored_file(name: str) -> Response:
        if (pieces := site.stored_file(name)) is None:
            abort(404)
        return Response(pieces, mimetype="application/octet-stream")

    return app


def _asked() -> TimelineRequest:
    query = request.args
    step = query.get("step", type=int)
    if "step" in query and (step is None or abs(step) >= 1 << 62):
        abort(400, "The step is not a whole number.")
    hosts = tuple(query.getlist("host"))
    return TimelineRequest(query["run"], hosts, step, query.get("step_name"), query.get("device"))


def _refuse_strangers(root: str) -> None:
    """Every user of this machine can reach loopback, and another site can make a browser ask."""
    host, headers = request.headers.get("Host", ""), request.headers
    name, _, port = host.partition(":")
    has_secret = secrets.compare_digest(f"{request.path}/".encode()[: len(root)], root.encode())
    if not (has_secret and name.lower() in _OWN_NAMES and (port or "0").isdecimal()):
        abort(403, "Use the whole link that `xfleet serve` printed.")
    is_foreign = headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    if headers.get("Origin", f"http://{host}") != f"http://{host}" or (
        is_foreign and (headers.get("Sec-Fetch-Dest") != "document" or request.endpoint == "trace")
    ):
        abort(403, "Other sites may not use this server.")


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response


def _explain(error: XfleetError) -> Response:
    status = 503 if isinstance(error, StorageError | DamagedFileError) else 404
    return Response(str(error), status, mimetype="text/plain")
