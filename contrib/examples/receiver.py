"""A local server for package-log.yaml to post to. It answers with how many packages came."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        batch = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"received": len(batch["packages"])}).encode())


class Server(ThreadingHTTPServer):
    request_queue_size = 64  # The workflow opens 16 connections at once.


if __name__ == "__main__":
    Server(("127.0.0.1", 8099), Receiver).serve_forever()
