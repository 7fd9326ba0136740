"""A page that follows a run, for RStudio's Viewer.

RStudio serves no file while R is busy, so a thread serves the page: on loopback, under a path that cannot be guessed,
and only while the run lasts. Then it becomes a file.
"""

from __future__ import annotations

import secrets
import socketserver
import threading
from http.server import BaseHTTPRequestHandler
from time import perf_counter

from retorch.entry_points import entry_point
from retorch.monitor.charts import Panels, charts

_SECONDS = 0.5
_HEAD = """<!DOCTYPE html>
<meta charset="utf-8"><title>retorch</title>
<style>
body { font: 13px sans-serif; color: #333; background: white; margin: 10px; max-width: 800px }
svg { display: block; width: 100%; font-size: 12px } p { margin: 4px 0 }
</style>
"""
_POLLING = """<div id="page"></div>
<script>
const poll = () => fetch("latest").then(reply => reply.text()).then(html => {
  document.getElementById("page").innerHTML = html;
  setTimeout(poll, 500);
}, () => {});
poll();
</script>
"""


@entry_point()
class Page:
    def __init__(self, x_label: str) -> None:
        self._x_label, self._latest, self._next = x_label, "", 0.0
        self._server: socketserver.ThreadingTCPServer | None = None

    def is_due(self) -> bool:
        return self._server is not None and perf_counter() >= self._next

    def draw(self, title: str, panels: Panels) -> None:
        start = perf_counter()
        self._latest = charts(title, panels, self._x_label)
        self._next = start + max(_SECONDS, 50 * (perf_counter() - start))

    def serve(self) -> str | None:
        """The page's address, or None where no port may be opened."""
        page, root = self, f"/{secrets.token_hex(16)}/"

        class Handler(BaseHTTPRequestHandler):
            timeout = 10

            def do_GET(self) -> None:
                path = self.path.partition("?")[0]
                html = {root: _HEAD + _POLLING, root + "latest": page._latest}.get(path)
                self.send_response(404 if html is None else 200)
                self.send_header("Content-Type", "text/html; charset=utf-8")
                self.send_header("Cache-Control", "no-store")
                self.end_headers()
                self.wfile.write((html or "").encode())

            def log_message(self, *_: object) -> None:
                """sys.stderr may call R, which this thread must not."""

        class Server(socketserver.ThreadingTCPServer):
            daemon_threads = True

            def handle_error(self, *_: object) -> None:
                """A reader that has gone is no concern of the run."""

        try:
            self._server = Server(("127.0.0.1", 0), Handler)
        except OSError:
            return None
        threading.Thread(target=self._server.serve_forever, args=(0.05,), name="retorch-page", daemon=True).start()
        return f"http://127.0.0.1:{self._server.server_address[1]}{root}"

    def close(self) -> str:
        """The page as it ended."""
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None
        return _HEAD + self._latest
