"""Puts files in an emulated bucket, and stands in for a web service."""

import contextlib
import http.server
import json
import threading

from xfleet.pipelines._runners import parse_options
from xfleet.transforms._buckets import open_folder


def bucket_folder(url, flags=()):
    parse_options(flags)
    return open_folder(url)


@contextlib.contextmanager
def json_server(answer):
    """`answer(method, path, body)` gives a status and a document. Yields the port."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def respond(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, document = answer(self.command, self.path, body)
            data = json.dumps(document).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_POST = respond

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()
