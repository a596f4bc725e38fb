"""Puts files in an emulated bucket, and stands in for a web service."""

import contextlib
import http.server
import json

from tests.support.loopback import listening
from xfleet.storage import Storage
from xfleet.store import Folder


def bucket_folder(url, flags=()):
    return Folder.at(Storage.from_flags(flags), url)


@contextlib.contextmanager
def json_server(answer):
    """`answer(method, path, body)` gives a status, a document and any headers. Yields the port."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def respond(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, document, *headers = answer(self.command, self.path, body)
            data = json.dumps(document).encode()
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_POST = respond

        def log_message(self, *_):
            pass

    with listening(Handler) as port:
        yield port


@contextlib.contextmanager
def webhook(*statuses):
    """Answers with those, and then with 200. Yields its URL and the texts that it is sent."""
    texts, answers = [], list(statuses)

    def answer(method, path, body):
        assert (method, path, [*json.loads(body)]) == ("POST", "/hook/s3cret", ["text"])
        texts.append(json.loads(body)["text"])
        return answers.pop(0) if answers else 200, {}

    with json_server(answer) as port:
        yield f"http://127.0.0.1:{port}/hook/s3cret", texts
