"""The Hugging Face Hub's commit and LFS APIs, on the loopback interface."""

import base64
import hashlib
import json
from urllib.parse import quote

from tests.fakes.github import StandIn, blob_id, fetch

MISSING = 404, {"error": "Not found"}


class FakeHub(StandIn):
    """One repository. `files` maps paths to bytes, and `objects` is its LFS storage."""

    repo = "owner/top"

    def __init__(self):
        self.files, self.objects, self.commits = {}, {}, 0

    def download(self):
        folder = f"{self.url}/{self.repo}/resolve/main"
        return {
            name: fetch(f"{folder}/{quote(name)}")
            for name in self.files.keys() - {".gitattributes"}
        }

    def answer(self, request):
        path = request.path.replace(self.repo, "REPO")
        if path.startswith("/REPO/resolve/main/"):
            return 200, self.files[path.removeprefix("/REPO/resolve/main/")]
        if request.method == "PUT":
            oid = hashlib.sha256(request.body).hexdigest()
            if "Authorization" in request.headers or path != f"/storage/{oid}":
                return 400, {"error": "Only one auth mechanism allowed, and the hash must match"}
            self.objects[oid] = request.body
            return 200, b""
        if not self.is_authorised(request):
            return 401, {"error": "Invalid credentials in Authorization header"}
        match request.method, path:
            case "POST", "/api/repos/create":
                status = 409 if self.files else 200
                self.files.setdefault(".gitattributes", b"*.safetensors filter=lfs\n")
                return status, {"url": f"{self.url}/{self.repo}"}
            case "POST", "/api/validate-yaml":
                return 200, {"errors": [], "warnings": []}
            case "GET", "/api/models/REPO/tree/main":
                return 200, [
                    {"type": "file", "path": name, "size": len(data), "oid": blob_id(data)}
                    for name, data in self.files.items()
                ]
            case "GET", "/api/models/REPO/revision/main":
                return 200, {"id": self.repo, "sha": f"{self.commits:040}"}
            case "POST", "/api/models/REPO/preupload/main":
                return 200, {"files": [self._mode(f) for f in json.loads(request.body)["files"]]}
            case "POST", "/REPO.git/info/lfs/objects/batch":
                objects = [self._action(each) for each in json.loads(request.body)["objects"]]
                return 200, {"transfer": "basic", "objects": objects}
            case "POST", "/api/models/REPO/commit/main":
                return self._commit(map(json.loads, request.body.splitlines()))
        return MISSING

    def _mode(self, file):
        is_lfs = file["size"] > 5 << 20 or file["path"].endswith((".safetensors", ".zip"))
        mode = {"path": file["path"], "uploadMode": "lfs" if is_lfs else "regular"}
        if (data := self.files.get(file["path"])) is not None:
            mode["oid"] = hashlib.sha256(data).hexdigest() if is_lfs else blob_id(data)
        return {**mode, "shouldIgnore": False}

    def _action(self, wanted):
        upload = {"href": f"{self.url}/storage/{wanted['oid']}?signature=presigned"}
        return (
            wanted if wanted["oid"] in self.objects else {**wanted, "actions": {"upload": upload}}
        )

    def _commit(self, lines):
        files = dict(self.files)
        for line in lines:
            match line["key"], line["value"]:
                case "file", {"path": path, "content": content}:
                    files[path] = base64.b64decode(content)
                case "lfsFile", {"path": path, "oid": oid} if oid in self.objects:
                    files[path] = self.objects[oid]
                case "deletedFile", {"path": path} if path in files:
                    del files[path]
                case key, _ if key != "header":
                    return 422, {"error": f"bad {key}"}
        self.files, self.commits = files, self.commits + 1
        oid = f"{self.commits:040}"
        return 200, {"commitOid": oid, "commitUrl": f"{self.url}/{self.repo}/commit/{oid}"}
