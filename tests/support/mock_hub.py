"""A stand-in for the Hugging Face Hub on 127.0.0.1, so that no test reaches another host.

It serves each folder ROOT/ORG/NAME as a repository, at a commit that follows from its contents. Like the
Hub, it redirects small files to a relative address, and weights to a signed one on a second port, the CDN.
Datasets are the folders ROOT/datasets/ORG/NAME.

    with MockHub(root) as hub:
        hub.behave(access="gated", token="hf_secret")  # the fields of Behaviour
        subprocess.run([heft, "plan", "--model", "org/name"], env=hub.environment(hf_home))
        assert not any(request["server"] == "cdn" for request in hub.take_requests())

As a program, `mock_hub.py ROOT` prints its endpoint and its dead endpoint on one line, and serves until
standard input closes. It is then steered through ROOT/behaviour.json and watched through ROOT/requests.jsonl.
"""

import contextlib
import hashlib
import json
import os
import socket
import socketserver
import sys
import threading
from dataclasses import asdict, dataclass, field
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

WEIGHT_SUFFIXES = (".safetensors", ".bin", ".gguf", ".parquet")
REVISIONS = ("main", "refs/pr/1")


@dataclass
class Behaviour:
    access: str = "public"  # or "gated" or "private", which need `token`
    token: str = ""
    api: bool = True  # False: a mirror that offers only /resolve/
    page: int = 1000  # entries in a page of a dataset's tree; 0 is a mirror that has no trees
    plain: bool = False  # a mirror that never redirects, and whose errors have no headers
    forward: bool = False  # a mirror that sends every request on to the second port
    headers: dict = field(default_factory=dict)  # replace those that the Hub sends; None drops one
    status: int = 0  # answers everything with this error
    busy: int = 0  # the Hub answers this many logged requests with 429
    cdn_failures: int = 0  # the CDN answers this many logged requests with 503
    cdn_headers: dict = field(default_factory=dict)
    damage: bool = False  # every file has its last byte changed on the way
    ignore_range: bool = False
    drop_after: int = -1  # the CDN hangs up after this many bytes of each body
    stall: str = ""  # "hub" or "cdn" answers no request, until the client hangs up


def etag_of(path):
    contents = path.read_bytes()
    if path.suffix in WEIGHT_SUFFIXES:
        return hashlib.sha256(contents).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(contents) + contents).hexdigest()


class Repository:
    def __init__(self, folder):
        self.folder = folder
        files = sorted(path for path in folder.rglob("*") if path.is_file())
        self.etags = {path.relative_to(folder).as_posix(): etag_of(path) for path in files}
        self.commit = hashlib.sha1(json.dumps(self.etags).encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.hub = self.server.hub
        self.behaviour = self.hub.behaviour()
        self.is_cdn = self.server.role == "cdn"
        path = urlsplit(self.path).path  # a request through a proxy carries a whole address
        self.hub.record(
            server=self.server.role,
            method=self.command,
            path=path,
            range=self.headers.get("Range"),
            authorization=self.headers.get("Authorization"),
        )
        if self.behaviour.stall == self.server.role:
            self.rfile.read()
        elif self.behaviour.status:
            self.reply(self.behaviour.status)
        elif (
            not self.is_cdn and self.behaviour.busy and self.hub.count_requests("hub") <= self.behaviour.busy
        ):
            self.reply(429)
        elif self.behaviour.forward and not self.is_cdn:
            self.reply(308, {"Location": self.hub.cdn + path})
        else:
            self.route([unquote(part) for part in path.split("/")[1:]])

    do_HEAD = do_GET

    def route(self, parts):
        if ".." in "/".join(parts).split("/"):
            self.reply(400)
        elif parts[0] == "content":
            self.send_content(self.hub.root.joinpath(*parts[1:]))
        elif parts[:2] == ["api", "models"] and len(parts) >= 4 and self.behaviour.api:
            self.send_listing("/".join(parts[2:4]), parts[5] if len(parts) > 5 else "main")
        elif parts[:2] == ["api", "datasets"] and parts[4:5] == ["tree"] and self.behaviour.page:
            self.send_tree("/".join(parts[1:4]), parts[5], "/".join(parts[6:]))
        elif parts[:2] == ["api", "datasets"] and parts[4:5] in ([], ["revision"]) and self.behaviour.api:
            self.send_listing("/".join(parts[1:4]), parts[5] if len(parts) > 5 else "main")
        elif parts[0] == "datasets" and parts[3:4] == ["resolve"] and len(parts) >= 6:
            self.resolve("/".join(parts[:3]), parts[4], "/".join(parts[5:]))
        elif parts[2:3] == ["resolve"] and len(parts) >= 5:
            self.resolve("/".join(parts[:2]), parts[3], "/".join(parts[4:]))
        else:
            self.reply(404)

    def admit(self, repo_id, revision, wants_file):
        """The repository, or None once the request has been refused."""
        given = self.headers.get("Authorization")
        is_allowed = given == f"Bearer {self.behaviour.token}"
        folder = self.hub.root / repo_id
        if not folder.is_dir() or (self.behaviour.access == "private" and not is_allowed):
            return self.refuse(404, "RepoNotFound") if given else self.reply(401)
        if self.behaviour.access == "gated" and wants_file and not is_allowed:
            return self.refuse(403 if given else 401, "GatedRepo")
        repository = Repository(folder)
        if revision not in (*REVISIONS, repository.commit):
            return self.refuse(404, "RevisionNotFound")
        return repository

    def send_listing(self, repo_id, revision):
        if (own := self.hub.root / "listing.json").exists():  # a test's own answer
            self.reply(200, body=own.read_bytes())
        elif repository := self.admit(repo_id, revision, wants_file=False):
            commit = self.behaviour.headers.get("X-Repo-Commit", repository.commit)
            siblings = [{"rfilename": name} for name in repository.etags]
            self.reply(200, body=json.dumps({"id": repo_id, "sha": commit, "siblings": siblings}).encode())

    def send_tree(self, repo_id, revision, folder):
        if not (repository := self.admit(repo_id, revision, wants_file=False)):
            return
        address = urlsplit(self.path)
        query = parse_qs(address.query)
        recursive, start = query["recursive"][0].lower(), int(query.get("cursor", [0])[0])
        entries = []
        for path in sorted((repository.folder / folder).glob("**/*" if recursive == "true" else "*")):
            name, kind = (
                path.relative_to(repository.folder).as_posix(),
                "file" if path.is_file() else "directory",
            )
            entries.append(
                {
                    "type": kind,
                    "oid": repository.etags.get(name, "0" * 40),
                    "size": path.stat().st_size,
                    "path": name,
                }
            )
        end = start + self.behaviour.page
        following = (
            f"{self.hub.endpoint}{address.path}?recursive={recursive}&cursor={end:0600}"  # cursors are long
        )
        headers = {"Link": f'<{following}>; rel="next"'} if end < len(entries) else {}
        self.reply(200, headers, json.dumps(entries[start:end]).encode())

    def resolve(self, repo_id, revision, name):
        repository = self.admit(repo_id, revision, wants_file=True)
        if not repository:
            return
        headers = {"X-Repo-Commit": repository.commit}
        path, location = repository.folder / name, quote(f"/content/{repo_id}/{name}")
        if name not in repository.etags:
            self.refuse(404, "EntryNotFound", headers)
        elif self.behaviour.plain:
            self.send_content(path, headers)
        elif path.suffix in WEIGHT_SUFFIXES:
            headers["X-Linked-Etag"] = f'"{repository.etags[name]}"'
            headers["X-Linked-Size"] = path.stat().st_size
            self.reply(302, {**headers, "Location": f"{self.hub.cdn}{location}?Signature=signed"}, b"Found")
        else:
            self.reply(307, {**headers, "Location": location}, b"Moved")

    def send_content(self, path, headers=None):
        if self.is_cdn and self.hub.count_requests("cdn") <= self.behaviour.cdn_failures:
            return self.reply(503, body=b"Busy")
        contents = path.read_bytes()
        if self.behaviour.damage:
            contents = contents[:-1] + bytes([contents[-1] ^ 1])
        headers = {**(headers or {}), "ETag": f'W/"{etag_of(path)}"'}
        wanted = self.headers.get("Range")
        if not wanted or self.behaviour.ignore_range:
            return self.reply(200, headers, contents)
        start = int(wanted.removeprefix("bytes=").split("-")[0])
        if start >= len(contents):
            return self.reply(416)
        headers["Content-Range"] = f"bytes {start}-{len(contents) - 1}/{len(contents)}"
        return self.reply(206, headers, contents[start:])

    def refuse(self, status, code, headers=None):
        self.reply(status, {} if self.behaviour.plain else {**(headers or {}), "X-Error-Code": code})

    def reply(self, status, headers=None, body=b""):
        replaced = self.behaviour.cdn_headers if self.is_cdn else self.behaviour.headers
        headers = {"Content-Length": len(body), **(headers or {}), **replaced}
        self.send_response(status)
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            sent = (
                body[: self.behaviour.drop_after] if self.is_cdn and self.behaviour.drop_after >= 0 else body
            )
            self.wfile.write(sent)
            self.close_connection |= len(sent) != headers["Content-Length"]


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, hub, role):
        super().__init__(("127.0.0.1", 0), Handler)
        self.hub, self.role = hub, role
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()


class MockHub:
    """Serves from its creation to the end of its `with` block. `dead_endpoint` refuses connections."""

    def __init__(self, root):
        self.root = Path(root)
        self.root.mkdir(parents=True, exist_ok=True)
        self._log = self.root / "requests.jsonl"
        self._behaviour = self.root / "behaviour.json"
        self._servers = [Server(self, "hub"), Server(self, "cdn")]
        self._unheard = socket.socket()  # holds a port without listening on it
        self._unheard.bind(("127.0.0.1", 0))
        sockets = [server.socket for server in self._servers] + [self._unheard]
        self.endpoint, self.cdn, self.dead_endpoint = (
            f"http://127.0.0.1:{s.getsockname()[1]}" for s in sockets
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in self._servers:
            server.shutdown()
            server.server_close()
        self._unheard.close()

    def environment(self, hf_home, **more):
        """This process's environment, less its Hub and proxy settings, pointed at the mock."""
        kept = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("HF_", "HUGGING", "TRANSFORMERS_"))
            and not name.lower().endswith("_proxy")
        }
        return {**kept, "HF_ENDPOINT": self.endpoint, "HF_HOME": str(hf_home), **more}

    def behave(self, **fields):
        """Replaces the behaviour; what is not named returns to its default."""
        self._behaviour.write_text(json.dumps(asdict(Behaviour(**fields))))

    def behaviour(self):
        return (
            Behaviour(**json.loads(self._behaviour.read_text())) if self._behaviour.exists() else Behaviour()
        )

    def record(self, **request):
        with self._log.open("a") as log:
            log.write(json.dumps(request) + "\n")

    def requests(self):
        """Each has `server` ("hub" or "cdn"), `method`, `path`, `range` and `authorization`."""
        lines = self._log.read_text().splitlines() if self._log.exists() else []
        return [json.loads(line) for line in lines]

    def count_requests(self, server):
        return sum(request["server"] == server for request in self.requests())

    def take_requests(self):
        """The requests since the last call."""
        requests = self.requests()
        self._log.unlink(missing_ok=True)
        return requests


if __name__ == "__main__":
    with MockHub(sys.argv[1]) as mock:
        print(mock.endpoint, mock.dead_endpoint, flush=True)
        sys.stdin.read()
