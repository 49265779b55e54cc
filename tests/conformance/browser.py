"""Drive onnxruntime-web in headless Chromium. The page asks a loopback server for work."""

import atexit
import base64
import functools
import json
import os
import queue
import shutil
import subprocess
import tempfile
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np

from gsrewrite.runtimes.adapter import Crashed, Session, Unavailable
from gsrewrite.runtimes.onnxruntime import left_to_cpu

PAGE = Path(__file__).with_name("browser.html")
PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--enable-unsafe-webgpu",
    "--use-webgpu-adapter=swiftshader",
]


def find_chromium():
    return next(filter(None, map(shutil.which, PROGRAMS)), None)


class Handler(SimpleHTTPRequestHandler):
    """Serves the page at /, the next request at /request, and the library's files."""

    def do_GET(self):
        if self.path == "/":
            self.reply(PAGE.read_bytes(), "text/html")
        elif self.path == "/request":
            self.reply(json.dumps(self.server.requests.get()).encode(), "application/json")
        else:
            super().do_GET()

    def do_POST(self):
        self.server.answers.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.reply(b"", "text/plain")

    def reply(self, body, kind):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class Browser:
    """Stands where a worker would. It starts on demand, and again after a model that hangs."""

    def __init__(self, library):
        if not find_chromium():
            raise Unavailable("chromium is not on PATH")
        self.library, self.process = library, None
        self.deadline, self.log = None, ""
        atexit.register(self.close)

    def load(self, job):
        answer = self._ask({"model": base64.b64encode(job.path.read_bytes()).decode()})
        self.log, version = answer["log"], answer["version"]

        def run(feeds):
            answer = self._ask({"feeds": {name: encode(array) for name, array in feeds.items()}})
            return [decode(answer["outputs"][name]) for name in job.outputs]

        where = f"onnxruntime-web {version}, WebGPU (JSEP) on a software device"
        return Session(where, run, left_to_cpu(self.log, job.nodes), version)

    def close(self):
        if self.process:
            self.process.terminate()
            self.process.wait()
            self.process = None
            self.server.shutdown()
            shutil.rmtree(self.profile, ignore_errors=True)

    def _start(self):
        handler = functools.partial(Handler, directory=str(self.library / "dist"))
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self.server.requests, self.server.answers = queue.Queue(), queue.Queue()
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        self.profile = tempfile.mkdtemp()
        root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        url = f"http://127.0.0.1:{self.server.server_port}/"
        command = [find_chromium(), *FLAGS, *root, f"--user-data-dir={self.profile}", url]
        self.process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

    def _ask(self, request):
        if not self.process:
            self._start()
        self.server.requests.put(request)
        try:
            answer = self.server.answers.get(timeout=max(0, self.deadline - time.monotonic()))
        except queue.Empty:
            self.close()
            raise Crashed("the browser was stopped for taking too long") from None
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return answer


def encode(array):
    data = base64.b64encode(array.tobytes()).decode()
    return {"type": array.dtype.name, "dims": array.shape, "data": data}


def decode(tensor):
    return np.frombuffer(base64.b64decode(tensor["data"]), tensor["type"]).reshape(tensor["dims"])
