"""A chat server on loopback that replays known answers, for the benchmarks and the tests."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Response(NamedTuple):
    body: object
    status: int = 200
    headers: tuple = ()


def completion(content, finish_reason="stop", refusal=None):
    message = {"role": "assistant", "content": content, "refusal": refusal}
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    return Response({"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 2}})


class ChatMock(ThreadingHTTPServer):
    """`answers` has each text's label. `fault(number, text)` may give a `Response` in its place."""

    request_queue_size = 64

    def __init__(self, answers, fault=lambda number, text: None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answers = answers
        self.fault = fault
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = []  # The headers and the body of each.
        self.lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def texts(self):
        return [body["messages"][-1]["content"] for _, body in self.requests]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        with self.server.lock:
            number = len(self.server.requests)
            self.server.requests.append((self.headers, body))
        text = body["messages"][-1]["content"]
        response = self.server.fault(number, text)
        response = response or completion(json.dumps({"label": self.server.answers[text]}))
        content = json.dumps(response.body).encode()
        self.send_response(response.status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(content)))
        for name, value in response.headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
