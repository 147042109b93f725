"""A stand-in for the part of GitLab's job API that a runner calls.

    gitlab.py ADDRESS PORT DIRECTORY

A runner with token T is given each DIRECTORY/T/*.json once, as its next job. That job's log grows in
DIRECTORY/ID.log, and DIRECTORY/ID.state appears when it ends.

It is also a registry that fails: a pull of STATUS/app is answered with that status, and 200/app is for s390x only.
"""

import hashlib
import json
import re
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

DIRECTORY: Path = Path(sys.argv[3])
QUEUE_LOCK: threading.Lock = threading.Lock()
INDEX_TYPE: str = "application/vnd.oci.image.index.v1+json"
FOREIGN_MANIFEST: dict[str, object] = {
    "mediaType": "application/vnd.oci.image.manifest.v1+json",
    "digest": f"sha256:{'0' * 64}",
    "size": 2,
    "platform": {"architecture": "s390x", "os": "linux"},
}
FOREIGN_INDEX: bytes = json.dumps({"schemaVersion": 2, "manifests": [FOREIGN_MANIFEST]}).encode()


def take_job(token: str) -> bytes:
    with QUEUE_LOCK:
        for path in sorted((DIRECTORY / Path(token).name).glob("*.json")):
            job = path.read_bytes()
            path.unlink()
            return job
    return b""


def write_log(job: str, offset: int, text: bytes) -> None:
    path = DIRECTORY / f"{job}.log"
    path.touch()
    with path.open("r+b") as log:
        log.seek(offset)
        log.write(text)


class JobApi(BaseHTTPRequestHandler):
    def handle_call(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", "0")))
        call = f"{self.command} {self.path.split('?')[0].removeprefix('/api/v4/')}"
        if call == "POST runners/verify":
            self.answer(HTTPStatus.OK, json.dumps({"id": 1, "token": json.loads(body)["token"]}).encode())
        elif call == "POST jobs/request":
            job = take_job(json.loads(body)["token"])
            self.answer(HTTPStatus.CREATED if job else HTTPStatus.NO_CONTENT, job)
        elif match := re.fullmatch(r"PATCH jobs/(\d+)/trace", call):
            write_log(match[1], int(self.headers["Content-Range"].split("-")[0]), body)
            self.answer(HTTPStatus.ACCEPTED)
        elif match := re.fullmatch(r"PUT jobs/(\d+)", call):
            if (state := json.loads(body)["state"]) in ("success", "failed"):
                (DIRECTORY / f"{match[1]}.state").write_text(state)
            self.answer(HTTPStatus.OK)
        elif call == "DELETE runners/managers":
            self.answer(HTTPStatus.NO_CONTENT)
        else:
            self.answer(HTTPStatus.NOT_FOUND)

    do_POST = do_PATCH = do_PUT = do_DELETE = handle_call

    def handle_pull(self) -> None:
        match = re.match(r"/v2/(\d{3})/", self.path)
        self.answer(HTTPStatus(int(match[1])) if match else HTTPStatus.NOT_FOUND, FOREIGN_INDEX, INDEX_TYPE)

    do_GET = do_HEAD = handle_pull

    def answer(self, status: HTTPStatus, body: bytes = b"", content_type: str = "application/json") -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Docker-Content-Digest", f"sha256:{hashlib.sha256(body).hexdigest()}")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-GitLab-Trace-Update-Interval", "1")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


if __name__ == "__main__":
    ThreadingHTTPServer((sys.argv[1], int(sys.argv[2])), JobApi).serve_forever()
