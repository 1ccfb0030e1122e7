"""Hub names, against a small server that answers as the hub does."""

import hashlib
import json
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.combiners.state import StateFile
from fairseq_ensemble.hub import HubModel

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
        if len(words) < 5 and self.server.trouble:
            return self.answer(429, "") if self.server.trouble == "limited" else time.sleep(0.3)
        if len(words) < 5:
            files = [{"rfilename": path.name} for path in folder.iterdir()]
            return self.answer(
                200,
                "",
                json.dumps(
                    {"id": "us/model", "sha": commit, "siblings": files, "cardData": {"model-index": [{}]}}
                ).encode(),
            )
        if not (folder / words[4]).exists():
            return self.answer(404, "EntryNotFound", commit=commit)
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
    server.agents, server.trouble = set(), None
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


def serve_a_copy(hub, folder, tmp_path):
    hub.folders[COMMITS["main"]] = shutil.copytree(folder, tmp_path / "served")
    return tmp_path / "served"


def downloads(hub):
    return {request.rpartition("/")[2] for request in hub.requests if "/resolve/" in request}


@pytest.mark.parametrize("trouble", ["limited", "slow"])
def test_a_hub_too_busy_to_list_files_still_serves_them(hub, tiny, monkeypatch, trouble):
    monkeypatch.setattr("fairseq_ensemble.hub._PATIENCE_SECONDS", 0.05)
    hub.trouble, expected = trouble, hear(tiny("wav2vec2"))
    assert hear("us/model") == expected
    hub.requests.clear()
    assert hear("us/model") == expected and len(hub.requests) == 1


@pytest.mark.parametrize("trouble", [None, "limited"])
def test_only_one_languages_adapter_is_fetched(hub, tiny, trouble):
    hub.folders[COMMITS["main"]], hub.trouble = tiny("mms"), trouble
    hear("us/model")
    ours, local = (Ensemble.load(name, language="de", beam=1).transcribe(CLIP) for name in ("us/model", tiny("mms")))
    assert ours == local
    assert {name for name in downloads(hub) if name.startswith("adapter.")} == {"adapter.deu.safetensors"}


def test_only_the_shards_in_the_index_and_a_lora_are_fetched(hub, tiny, tmp_path):
    folder = serve_a_copy(hub, tiny("wav2vec2"), tmp_path)
    (folder / "model.safetensors").rename(folder / "part.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"all": "part.safetensors"}}))
    for name in ("model-stale.safetensors", "adapter_model.safetensors", "adapter_config.json"):
        (folder / name).write_text("{}")
    with pytest.raises(EnsembleError, match="Cannot load the weights"):  # the adapter is empty
        hear("us/model")
    fetched = {name for name in downloads(hub) if name.endswith(".safetensors")}
    assert fetched == {"part.safetensors", "adapter_model.safetensors"}


@pytest.mark.parametrize("name", ["us/model", f"us/model@{COMMITS['main']}"])
def test_the_card_and_templates_are_fetched_but_a_cached_model_can_do_without(hub, tiny, tmp_path, name):
    served = serve_a_copy(hub, tiny("wav2vec2"), tmp_path)
    (served / "README.md").write_text("---\nlanguage: [de, fra]\n---\n")
    (served / "chat_template.jinja").write_text("{{ messages }}")
    assert Ensemble.load(name).engine.spec.members[0].traits.languages == {"de", "fr"}
    cached = HubModel("us/model").folder
    for extra in ("README.md", "chat_template.jinja"):
        (cached / extra).unlink()
    stop(hub)
    start = time.monotonic()
    assert Ensemble.load(name).engine.spec.members[0].traits.languages is None
    assert time.monotonic() - start < 10  # the hub client's retries would take 23 s
