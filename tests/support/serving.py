"""The server, in this process."""

import contextlib
import http.client
import threading
from typing import NamedTuple
from urllib.parse import urlsplit

from xfleet.server import Site, listen


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


class Server(NamedTuple):
    url: str

    @property
    def port(self):
        return urlsplit(self.url).port

    def ask(self, path, method="GET", **headers):
        """The path goes below that of the link as it is, with no tidying."""
        path = urlsplit(self.url).path.rstrip("/") + path
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())


@contextlib.contextmanager
def serving(output, viewer="http://127.0.0.1:1/", flags=()):
    server, link = listen(Site(str(output), flags, viewer), 0)
    with server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield Server(link)
        server.shutdown()
