"""Hub names, against a small server that answers as the hub does."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.combiners.state import StateFile

from helpers import clip_rows

CLIP = clip_rows()[0][1]
COMMITS = {"main": "a" * 40, "old": "b" * 40}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.agents.add(self.headers["User-Agent"])
        words = self.path.partition("?")[0].removeprefix("/api/models").strip("/").split("/")
        name, revision = words[1], words[3] if len(words) > 3 else "main"
        if name != "model":
            return self.answer(*((403, "GatedRepo") if name == "gated" else (401, "RepoNotFound")))
        if revision not in (*COMMITS, *COMMITS.values()):
            return self.answer(404, "RevisionNotFound")
        commit = COMMITS.get(revision, revision)
        folder = self.server.folders[commit]
        if len(words) < 5:
            files = [{"rfilename": path.name} for path in folder.iterdir()]
            return self.answer(
                200,
                "",
                json.dumps(
                    {"id": "us/model", "sha": commit, "siblings": files, "cardData": {"model-index": [{}]}}
                ).encode(),
            )
        return self.answer(200, "", (folder / words[4]).read_bytes(), commit)

    do_HEAD = do_GET

    def answer(self, status, code, body=b"", commit=""):
        self.send_response(status)
        headers = {"X-Error-Code": code, "X-Repo-Commit": commit, "ETag": hashlib.sha1(body).hexdigest()}
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        """Keep the tests' output clean."""


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    from huggingface_hub import hf_api

    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.requests, server.folders = [], {COMMITS["main"]: tiny("wav2vec2"), COMMITS["old"]: tiny("hubert")}
    server.agents = set()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(hf_api.api, "endpoint", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    yield server
    stop(server)


def stop(server):
    server.shutdown()
    server.server_close()


def hear(name):
    return Ensemble.load(name, beam=1).transcribe(CLIP)


def test_a_name_and_a_revision_load_and_then_need_no_network(hub, tiny):
    expected = [hear(tiny("wav2vec2")), hear(tiny("hubert"))]
    assert [hear("us/model"), hear("us/model@old")] == expected and expected[0] != expected[1]
    stop(hub)
    assert [hear("us/model"), hear("us/model@old")] == expected
    with pytest.raises(EnsembleError, match=r"us/other .* cannot be fetched: .* may be out of reach"):
        hear("us/other")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("us/modle", "the hub has no such model. Check the spelling"),
        ("us/gated", "is gated. Accept its terms"),
        ("us/model@v9", "has no revision 'v9'"),
    ],
)
def test_a_name_that_fails_says_why(hub, name, message):
    with pytest.raises(EnsembleError, match=message):
        hear(name)


def test_files_never_go_to_the_hub(hub, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "us").mkdir()
    (tmp_path / "us" / "model").symlink_to(tiny("wavlm"))
    assert hear("us/model") == hear(tiny("wavlm"))
    with pytest.raises(EnsembleError, match=r"Cannot open checkpoint runs/last\.pt"):
        hear("runs/last.pt")
    assert hub.requests == []


def test_a_fitted_state_records_revisions_and_names_the_one_to_use(hub, tiny, few_clips, tmp_path):
    state = tmp_path / "state.safetensors"
    Ensemble.load(["us/model@old", tiny("wavlm")], few_clips).fit("dev", "log_linear", output=state)
    assert StateFile.read(state).provenance.revisions == [COMMITS["old"], ""]
    Ensemble.load([f"us/model@{COMMITS['old']}", tiny("wavlm")], combiner_state=state)
    with pytest.raises(EnsembleError, match=f"us/model differs. Refit it, or give us/model@{COMMITS['old']}"):
        Ensemble.load(["us/model", tiny("wavlm")], combiner_state=state)


def test_the_hub_learns_only_what_is_downloaded(hub, caplog):
    pinned = f"us/model@{COMMITS['old']}"
    with caplog.at_level("INFO", "fairseq_ensemble"):
        hear(pinned)
    assert hub.agents and not any("torch" in agent or "agent" in agent for agent in hub.agents)
    assert "downloading from us/model:" in caplog.text and "Invalid model-index" not in caplog.text
    assert not constants.HF_HUB_DISABLE_TELEMETRY
    hub.requests.clear()
    hear(pinned)
    assert hub.requests == []
