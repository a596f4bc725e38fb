"""The routes, and who may ask for them."""

import json
import logging
import secrets
import socket
from functools import partial

import flask
from flask import Response, abort, request
from werkzeug.exceptions import HTTPException
from werkzeug.serving import BaseWSGIServer, make_server

from xfleet import StorageError, UsageError, XfleetError, explain_bug
from xfleet.fleet import what_if
from xfleet.report import render_cards, shown
from xfleet.server._site import Site, TimelineRequest
from xfleet.store import DamagedFileError

_LOOPBACK = "127.0.0.1"
# With any port, so that it can be reached through a tunnel.
_OWN_NAMES = [_LOOPBACK, "localhost"]
_COSTLY = ("trace", "prediction")  # Not even a link on another site may ask for these.
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "SAMEORIGIN",
}


def listen(site: Site, port: int) -> tuple[BaseWSGIServer, str]:
    """A server on loopback, which has yet to be run, and the only link that opens it."""
    # In the path and not in a cookie, which a browser would send to every port of this machine.
    root = f"/{secrets.token_hex(16)}/"
    app = create_app(site, root)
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


def create_app(site: Site, root: str) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=None)
    app.before_request(partial(_refuse_strangers, root))
    app.after_request(_add_headers)
    app.register_error_handler(Exception, _explain)

    @app.get(root)
    @app.get(f"{root}report.html")
    def report() -> Response:
        version, query = site.version(), request.args
        if version in request.if_none_match:
            response = Response(status=304)
        else:
            response = Response(site.page(version, query.getlist("run"), query.get("reading")))
        response.set_etag(version)
        return response

    @app.get(f"{root}whatif")
    def prediction() -> str:
        every = request.args.getlist
        names, factors = every("scale"), every("factor", type=float)
        if not len(names) == len(set(names)) == len(factors):
            abort(400, "Each name needs one share of its time, as a number.")
        found = what_if(
            site.fleet,
            _run(),
            scale=dict(zip(names, factors, strict=True)),
            no_sync=every("no_sync"),
            background=every("background"),
            fix=every("fix"),
        )
        return render_cards("prediction", found, is_styled=False)

    @app.get(f"{root}trace")
    def trace() -> Response:
        data, about = site.trace(_asked(), "whole" in request.args)
        headers = {"X-Timeline": json.dumps(about)}  # Which is ASCII, on one line.
        return Response(data, headers=headers, mimetype="application/octet-stream")

    @app.get(f"{root}<path:name>")
    def stored_file(name: str) -> Response:
        if (pieces := site.stored_file(name)) is None:
            abort(
                404, "There is nothing at this address. Use the link that `xfleet serve` printed."
            )
        return Response(pieces, mimetype="application/octet-stream")

    return app


def _run() -> str:
    return request.args.get("run") or abort(400, "The link names no run.")


def _asked() -> TimelineRequest:
    query = request.args
    step = query.get("step", type=int)
    if "step" in query and (step is None or abs(step) >= 1 << 62):
        abort(400, "The step is not a whole number.")
    hosts = tuple(query.getlist("host"))
    others = map(query.get, ("step_name", "device", "peer_device", "finding"))
    return TimelineRequest(_run(), hosts, step, *others)


def _refuse_strangers(root: str) -> None:
    """Every user of this machine can reach loopback, and another site can make a browser ask."""
    host, headers = request.headers.get("Host", ""), request.headers
    name, _, port = host.partition(":")
    has_secret = secrets.compare_digest(f"{request.path}/".encode()[: len(root)], root.encode())
    if not (has_secret and name.lower() in _OWN_NAMES and (port or "0").isdecimal()):
        abort(403, "Use the whole link that `xfleet serve` printed.")
    is_foreign = headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    if headers.get("Origin", f"http://{host}") != f"http://{host}" or (
        is_foreign and (headers.get("Sec-Fetch-Dest") != "document" or request.endpoint in _COSTLY)
    ):
        abort(403, "Other sites may not use this server.")


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response


def _explain(error: Exception) -> Response:
    """In plain text, which the page shows as it is."""
    if isinstance(error, HTTPException):
        text, status = error.description or error.name, error.code
    elif isinstance(error, StorageError | DamagedFileError):
        text, status = str(error), 503
    elif isinstance(error, XfleetError):
        text, status = str(error), 400 if isinstance(error, UsageError) else 404
    else:
        text, status = explain_bug(error, "a request"), 500
    return Response(shown(text), status, mimetype="text/plain")
