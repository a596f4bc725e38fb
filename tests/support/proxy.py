"""A proxy on loopback in front of a bucket's emulator, which counts requests and spoils some."""

import contextlib
import http.client
import http.server
import time

from tests.support.loopback import listening

STALL, CUT = "stall", "cut"  # The request takes effect, but its answer is late, or half.
STALL_SECONDS = 1.2


@contextlib.contextmanager
def proxy_to(port, fault_for):
    """`fault_for(method, path)` gives a status, STALL, CUT or None. Yields the proxy's port."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if isinstance(fault := fault_for(self.command, self.path), int):
                self.answer(fault, [], b"", 0)
                return
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as emulator:
                headers = {k: v for k, v in self.headers.items() if k != "Expect"}
                emulator.request(self.command, self.path, body, headers)
                response = emulator.getresponse()
                data = response.read()
            size = response.getheader("Content-Length", 0) if self.command == "HEAD" else len(data)
            if fault == STALL:
                time.sleep(STALL_SECONDS)
            elif data or not fault:
                sent = data[: len(data) // 2] if fault else data
                self.answer(response.status, response.getheaders(), sent, size)
            self.close_connection = True

        def answer(self, status, headers, data, size):
            self.send_response_only(status)
            for name, value in headers:
                if name.lower() not in ("content-length", "connection", "transfer-encoding"):
                    self.send_header(name, value)
            self.send_header("Content-Length", str(size))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = forward

    with listening(Handler) as proxy_port:
        yield proxy_port
