"""A web server on this machine, for slides at a URL."""

import re
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit


class _Whole(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def translate_path(self, path):
        """It serves as a proxy too, and `?file=` names a file."""
        parts = urlsplit(path)
        return super().translate_path(parse_qs(parts.query).get("file", [parts.path])[0])

    def parse_request(self):
        is_sound = super().parse_request()
        if is_sound and (status := self.server.refusal(self.command, self.path)):
            self.send_error(status)
            return False
        return is_sound

    def handle(self):
        with suppress(ConnectionError):  # A client may want only the headers.
            super().handle()


class _InParts(_Whole):
    def do_GET(self):
        path = Path(self.translate_path(self.path))
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not asked or not path.is_file():
            super().do_GET()
            return
        first, last = map(int, asked.groups())
        with path.open("rb") as file:
            file.seek(first)
            data = file.read(last + 1 - first)
        self.server.sent += len(data)
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{last}/{path.stat().st_size}")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128
    sent = 0


@contextmanager
def serving(folder, ranges=True, refusal=lambda method, path: 0):
    """Its `url` is the folder's, and `sent` counts the bytes that were asked for as ranges.

    `refusal` may give a status with which to answer a request.
    """
    handler = partial(_InParts if ranges else _Whole, directory=folder)
    with _Server(("127.0.0.1", 0), handler) as server:
        server.refusal = refusal
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
