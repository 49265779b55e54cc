"""Drive onnxruntime-web in headless Chromium. The page asks a loopback server for work."""

import atexit
import base64
import functools
import json
import os
import queue
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np

LIBRARY = Path(sys.prefix, "node_modules", "onnxruntime-web", "dist")
PAGE = Path(__file__).with_name("browser.html")
PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
SECONDS_PER_MODEL = 180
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
    """Serves the page at /, the next job at /job, and the library's files."""

    def do_GET(self):
        if self.path == "/":
            self.reply(PAGE.read_bytes(), "text/html")
        elif self.path == "/job":
            self.reply(json.dumps(self.server.jobs.get()).encode(), "application/json")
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
    def __init__(self):
        handler = functools.partial(Handler, directory=str(LIBRARY))
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self.server.jobs, self.server.answers = queue.Queue(), queue.Queue()
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        self.profile = tempfile.mkdtemp()
        root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        url = f"http://127.0.0.1:{self.server.server_port}/"
        command = [find_chromium(), *FLAGS, *root, f"--user-data-dir={self.profile}", url]
        self.process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        atexit.register(self.close)

    def close(self):
        self.process.terminate()
        self.process.wait()
        shutil.rmtree(self.profile, ignore_errors=True)

    def run(self, path, feeds, names):
        """Return each feed's outputs, and the operators that ran on the CPU."""
        feeds = [{name: encode(array) for name, array in feed.items()} for feed in feeds]
        self.server.jobs.put(
            {"model": base64.b64encode(path.read_bytes()).decode(), "feeds": feeds}
        )
        try:
            answer = self.server.answers.get(timeout=SECONDS_PER_MODEL)
        except queue.Empty:
            self.close()
            os._exit(1)  # counts as a crash; the next job gets a new browser
        if "error" in answer:
            raise RuntimeError(answer["error"])
        runs = [[decode(run[name]) for name in names] for run in answer["runs"]]
        return runs, operators_on_cpu(answer["log"])


shared = functools.lru_cache(maxsize=None)(Browser)


def operators_on_cpu(log):
    """Read the session's report of which provider was given each node."""
    provider, found = None, set()
    for line in log:
        heading = re.search(r"(All nodes|Node\(s\)) placed on \[(\w+)\]", line)
        if heading:
            provider = heading[2]
        node = re.search(r"\]\s+(\w+) \(.*\)", line)
        if provider == "CPUExecutionProvider" and (node or (heading and heading[1] == "All nodes")):
            found.add(node[1] if node else "every node")
    if provider is None:
        raise RuntimeError("the log does not say where the nodes were placed")
    return sorted(found)


def encode(array):
    data = base64.b64encode(array.tobytes()).decode()
    return {"type": array.dtype.name, "dims": array.shape, "data": data}


def decode(tensor):
    return np.frombuffer(base64.b64decode(tensor["data"]), tensor["type"]).reshape(tensor["dims"])
