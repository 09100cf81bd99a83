"""A server that takes notifications."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Endpoint(ThreadingHTTPServer):
    """It gives `answers` in turn, and then 200. None is a request that is never answered."""

    def __init__(self, *answers, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.answers, self.heard, self.taken = list(answers), [], []
        self.url, self.over = f"http://127.0.0.1:{self.server_port}/s3cret", threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.over.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        server.heard.append((time.monotonic(), self.headers))
        if (status := server.answers.pop(0) if server.answers else 200) is None:
            server.over.wait()
            return
        server.taken += [json.loads(body)] * (status == 200)
        self.send_response(status)
        self.send_header("Retry-After", "3" if status == 429 else "0")
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", "0")
        self.end_headers()
