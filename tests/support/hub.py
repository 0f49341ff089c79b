"""A server that answers as Hugging Face does, and small models to put on it."""

import contextlib
import hashlib
import http.server
import subprocess
import threading

COMMIT = "c0ffee" + "0" * 34
_SAVING = """
import sys, torch, transformers
torch.manual_seed(0)
sizes = dict(vocab_size=300, n_positions=48, n_embd=32, n_layer=2, n_head=2, initializer_range=0.2)
model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
model.save_pretrained(sys.argv[1])
torch.save(model.state_dict(), sys.argv[1] + "/weights.pickle")
"""
_SAVING_A_TRANSLATOR = """
import sys, transformers
sizes = dict(vocab_size=50, d_model=16, d_kv=4, d_ff=16, num_layers=1, num_heads=2)
transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes)).save_pretrained(sys.argv[1])
"""


def save_translator(python, folder):
    save_language_model(python, folder, _SAVING_A_TRANSLATOR)


def save_language_model(python, folder, code=_SAVING):
    variables = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1", "USER": "test"}
    subprocess.run([python, "-c", code, folder], env=variables, check=True, timeout=300)


class Hub(http.server.ThreadingHTTPServer):
    def __init__(self, repositories):
        """Each repository is a folder, or None for a gated one."""
        super().__init__(("127.0.0.1", 0), _Answering)
        self.repositories, self.requests, self.head = repositories, [], COMMIT

    @property
    def address(self):
        return f"http://127.0.0.1:{self.server_port}"


class _Answering(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        self.server.requests.append(self.path)
        repository, _, rest = self.path[1:].partition("/resolve/")
        revision, _, name = rest.partition("/")
        if repository not in self.server.repositories:
            return self._answer(401, {"X-Error-Code": "RepoNotFound"})
        if not (folder := self.server.repositories[repository]):
            return self._answer(401, {"X-Error-Code": "GatedRepo"})
        if revision not in ("main", COMMIT, self.server.head):
            return self._answer(404, {"X-Error-Code": "RevisionNotFound"})
        commit = {"X-Repo-Commit": self.server.head if revision == "main" else revision}
        if not (folder / name).is_file():
            # Some mirrors give no cause.
            return self._answer(404, {} if "/" in name else {"X-Error-Code": "EntryNotFound", **commit})
        content = (folder / name).read_bytes()
        return self._answer(200, {"ETag": hashlib.sha256(content).hexdigest(), **commit}, content)

    def _answer(self, status, headers, content=b""):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        return content

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(repositories):
    with Hub(repositories) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
