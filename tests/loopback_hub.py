"""Enough of the Hub's HTTP interface, on loopback, for the real client to push to and download from."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_loopback"


class LoopbackHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.large_files = {}, {}  # a branch other than main is the repo `name@branch`
        self.private = set()
        self.refuse_commits = False
        threading.Thread(target=self.serve_forever, daemon=True).start()


def _revision(files):
    return hashlib.sha1(b"".join(files.values())).hexdigest()


def _branch(name, branch):
    return name if branch == "main" else f"{name}@{branch}"


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def authorised(self):
        if self.headers.get("Authorization") == f"Bearer {TOKEN}":
            return True
        self.reply({"error": "Invalid user token."}, 401)
        return False

    def do_PUT(self):
        self.server.large_files[self.path.rsplit("/", 1)[1]] = self.body()
        self.reply({})

    def do_POST(self):
        hub, path, body = self.server, urlsplit(self.path).path, self.body()
        if path == "/api/validate-yaml":
            return self.reply({})
        if not self.authorised():
            return None
        if path == "/api/repos/create":
            request = json.loads(body)
            name = f"{request.get('organization') or 'tester'}/{request['name']}"
            if name not in hub.repos and (request.get("private") or request.get("visibility") == "private"):
                hub.private.add(name)
            hub.repos.setdefault(name, {})
            return self.reply({"url": f"{hub.url}/{name}"})
        if branch := re.match(r"/api/models/([^/]+/[^/]+)/branch/(.+)", path):
            hub.repos.setdefault(_branch(*branch.groups()), dict(hub.repos[branch[1]]))
            return self.reply({})
        if "/preupload/" in path:
            names = [file["path"] for file in json.loads(body)["files"]]
            modes = {name: "lfs" if name.endswith(".safetensors") else "regular" for name in names}
            return self.reply(
                {"files": [{"path": n, "uploadMode": m, "shouldIgnore": False} for n, m in modes.items()]}
            )
        if path.endswith("/info/lfs/objects/batch"):
            objects = json.loads(body)["objects"]
            return self.reply(
                {
                    "objects": [
                        o | {"actions": {"upload": {"href": f"{hub.url}/lfs/{o['oid']}"}}} for o in objects
                    ]
                }
            )
        if hub.refuse_commits:
            return self.reply({"error": "Storage quota exceeded."}, 403)
        repo, branch = re.match(r"/api/models/([^/]+/[^/]+)/commit/(.+)", path).groups()
        if (name := _branch(repo, branch)) not in hub.repos:
            return self.reply({}, 404, X_Error_Code="RevisionNotFound")
        for entry in map(json.loads, body.splitlines()):
            value = entry["value"]
            if entry["key"] == "file":
                hub.repos[name][value["path"]] = base64.b64decode(value["content"])
            elif entry["key"] == "lfsFile":
                hub.repos[name][value["path"]] = hub.large_files[value["oid"]]
            elif entry["key"] == "deletedFile":
                del hub.repos[name][value["path"]]
        revision = _revision(hub.repos[name])
        return self.reply({"commitOid": revision, "commitUrl": f"{hub.url}/{repo}/commit/{revision}"})

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        match = re.match(r"(?:/api/models)?/([^/]+/[^/]+)(?:/([\w-]+)(?:/([^/]+))?(?:/(.+))?)?$", path)
        if not match or match[1] not in self.server.repos:
            return self.reply({}, 404, X_Error_Code="RepoNotFound")
        name, action, branch, file = match.groups()
        files = self.server.repos.get(_branch(name, branch), self.server.repos[name])
        if action == "auth-check":
            return self.authorised() and self.reply({})
        if action in (None, "revision"):
            about = {"id": name, "sha": _revision(files), "private": name in self.server.private}
            return self.reply(about | {"siblings": [{"rfilename": f} for f in files]})
        if action == "tree" and not file:
            return self.reply(
                [{"type": "file", "path": f, "size": len(data), "oid": "0" * 40} for f, data in files.items()]
            )
        if action == "resolve" and file in files:
            return self.reply(
                files[file], ETag=hashlib.sha1(files[file]).hexdigest(), X_Repo_Commit=_revision(files)
            )
        return self.reply({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=_revision(files))

    do_HEAD = do_GET
