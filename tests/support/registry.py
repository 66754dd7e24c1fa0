"""An npm registry and a Python index on loopback, with tiny packages."""

import base64
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HERE = Path(__file__).parent


class Registry:
    def __init__(self):
        self.files, self.releases, self.requests = {}, {}, []
        # Downloads wait while this is clear.
        self.flowing = threading.Event()
        self.flowing.set()
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                registry.requests.append(self.path)
                registry.flowing.wait(60)
                body = registry.files.get(self.path)
                self.send_response(404 if body is None else 200)
                self.send_header("Content-Type", "text/html" if self.path.endswith("/") else "application/json")
                self.send_header("Content-Length", str(len(body or b"")))
                self.send_header("Cache-Control", "no-store")
                self.end_headers()
                self.wfile.write(body or b"" if self.command == "GET" else b"")

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.flowing.set()
        self.server.shutdown()
        self.server.server_close()

    def environment(self, cache):
        return {
            "npm_config_registry": self.url,
            "npm_config_cache": str(cache / "npm"),
            # npm would wait over a minute before it gave up on a wrong hash.
            "npm_config_fetch_retries": "0",
            "UV_DEFAULT_INDEX": f"{self.url}/simple",
            "UV_CACHE_DIR": str(cache / "uv"),
            "NO_PROXY": "127.0.0.1",
        }

    def publish_servers(self, version="1.0.0", **manifest):
        manifest |= {"bin": {"tiny": "index.js"}, "dependencies": {"tiny-dep": "^1.0.0"}}
        self.publish_npm("tiny", version, (HERE / "probe.cjs").read_text(), **manifest)
        needs = ["tiny-dep>=1", "tiny-win; sys_platform == 'win32'"]
        self.publish_wheel("tiny", version, (HERE / "probe.py").read_text(), needs)
        self.publish_wheel("tiny-win", "1.0.0", "")

    def publish_dependency(self, version, says=None):
        self.publish_npm("tiny-dep", version, f"module.exports = '{says or version}'")
        self.publish_wheel("tiny-dep", version, f"VERSION = '{says or version}'")

    def publish_npm(self, name, version, code, **manifest):
        manifest |= {"name": name, "version": version}
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w:gz") as tar:
            for file, text in (("package.json", json.dumps(manifest)), ("index.js", code)):
                entry = tarfile.TarInfo(f"package/{file}")
                entry.size = len(text.encode())
                tar.addfile(entry, io.BytesIO(text.encode()))
        path = f"/{name}/-/{name}-{version}.tgz"
        self.files[path] = archive.getvalue()
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(self.files[path]).digest()).decode()
        versions = self.releases.setdefault(("npm", name), {})
        versions[version] = manifest | {"dist": {"tarball": self.url + path, "integrity": integrity}}
        listing = {"name": name, "dist-tags": {"latest": version}, "versions": versions}
        self.files[f"/{name}"] = json.dumps(listing).encode()

    def publish_wheel(self, name, version, code, needs=()):
        module, archive = name.replace("-", "_"), io.BytesIO()
        info = f"{module}-{version}.dist-info"
        metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        with zipfile.ZipFile(archive, "w") as wheel:
            wheel.writestr(f"{module}.py", code)
            wheel.writestr(f"{info}/METADATA", "\n".join(metadata + [f"Requires-Dist: {need}" for need in needs]))
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{name} = {module}:main\n")
            wheel.writestr(f"{info}/RECORD", "")
        path = f"/files/{module}-{version}-py3-none-any.whl"
        self.files[path] = archive.getvalue()
        links = self.releases.setdefault(("pypi", name), {})
        links[version] = f'<a href="{path}#sha256={hashlib.sha256(self.files[path]).hexdigest()}">{path[7:]}</a>'
        self.files[f"/simple/{name}/"] = "".join(links.values()).encode()
