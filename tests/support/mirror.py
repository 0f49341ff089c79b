"""A real HTTPS package index on loopback, with its own certificate authority, and a proxy that leads only to it."""

import base64
import contextlib
import hashlib
import http.server
import select
import socket
import ssl
import subprocess
import threading
import zipfile

from packaging.utils import canonicalize_name

USER, PASSWORD = "someone", "hush-hush-hush"
_AUTHORIZATION = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


def make_certificates(folder):
    """authority.pem, and signed by it and each with its key, server.pem and client.pem."""

    def make(name, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", f"{name}.key"]
        command = ["openssl", "req", "-x509", *key, "-out", f"{name}.pem", "-subj", f"/CN=Test {name}", *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=60)

    make("authority", "-addext", "keyUsage=critical,keyCertSign")
    signed = ["-CA", "authority.pem", "-CAkey", "authority.key", "-addext", "basicConstraints=CA:FALSE"]
    for name in ("server", "client"):
        make(name, *signed, "-addext", "subjectAltName=DNS:localhost")
        with (folder / f"{name}.pem").open("a") as both:
            both.write((folder / f"{name}.key").read_text())
    return folder


def make_wheel(folder, name, version, code=""):
    folder.mkdir(exist_ok=True)
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(file := folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", code)
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "".join(f"{each},,\n" for each in [*wheel.namelist(), f"{info}/RECORD"]))
    return file


class _Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, content=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(content), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)


class _Index(_Handler):
    def do_GET(self):
        server, (kind, _, name) = self.server, self.path.strip("/").partition("/")
        server.on_request()
        if server.private and self.headers["Authorization"] != _AUTHORIZATION:
            return self.answer(401, WWW_Authenticate="Basic")
        if kind == "simple" and (links := self.links(name)):
            return self.answer(200, f"<!DOCTYPE html>{links}".encode(), Content_Type="text/html")
        if kind != "files" or not (server.folder / name).is_file():
            return self.answer(404)
        if self.command == "GET":
            server.log.append(name)
        return self.answer(200, (server.folder / name).read_bytes())

    do_HEAD = do_GET  # noqa: N815

    def links(self, project):
        return "".join(
            f'<a href="/files/{file.name}#sha256={hashlib.sha256(file.read_bytes()).hexdigest()}">{file.name}</a>'
            for file in self.server.folder.iterdir()
            if canonicalize_name(file.name.split("-")[0] if file.suffix == ".whl" else file.name.rpartition("-")[0])
            == project
        )


class _Tunnel(_Handler):
    def do_CONNECT(self):
        if self.headers["Proxy-Authorization"] != _AUTHORIZATION:
            return self.answer(407, Proxy_Authenticate="Basic")
        self.server.log.append(self.path)
        with socket.create_connection(self.server.leads_to, timeout=60) as onward:
            self.send_response(200)
            self.end_headers()
            other = {self.connection: onward, onward: self.connection}
            while (ready := select.select(other, [], [], 60)[0]) and (data := ready[0].recv(2**16)):
                other[ready[0]].sendall(data)
        return None


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """Clients that don't trust us hang up."""


@contextlib.contextmanager
def _serving(server):
    server.log, server.address = [], f"localhost:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


def serve_index(folder, certificates, *, private=False, clients_prove_themselves=False):
    """/simple lists the packages in `folder`, and /files has all its files. `log` names those that were fetched."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates / "server.pem")
    if clients_prove_themselves:
        context.load_verify_locations(certificates / "authority.pem")
        context.verify_mode = ssl.CERT_REQUIRED
    server = _Server(("127.0.0.1", 0), _Index)
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    server.folder, server.private, server.on_request = folder, private, lambda: None
    return _serving(server)


def serve_proxy(index):
    """Whatever is asked for, it leads to `index`. `log` has what was asked for."""
    server = _Server(("127.0.0.1", 0), _Tunnel)
    server.leads_to = index.server_address
    return _serving(server)
