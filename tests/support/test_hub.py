"""Hub names, against a small server that answers as the hub does."""

import hashlib
import json
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import pytest
import torch
from huggingface_hub import constants
from huggingface_hub.utils import _http
from safetensors.torch import load_file

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.combiners.state import CombinerStateFile
from fairseq_ensemble.engine.ensemble_file import read_ensemble_file
from fairseq_ensemble.members.languages import known_languages
from fairseq_ensemble.support.hub import HubModel

from helpers import clip_rows

CLIP = clip_rows()[0][1]
COMMITS = {"main": "a" * 40, "old": "b" * 40}
REFUSALS = {
    "gated": (403, "GatedRepo"),
    "token": (401, "", b"", "", "Invalid credentials in Authorization header"),
    "disabled": (403, "", b"", "", "Access to this resource is disabled."),
    "spent": (402, "EgressLimitReached", b"", "", "Your allowance is spent"),
    "bad": (400, "", b"", "", "That header is too long"),
    "down": (503, ""),
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.agents.add(self.headers["User-Agent"])
        words = self.path.partition("?")[0].removeprefix("/api/models").strip("/").split("/")
        name, revision = words[1], words[3] if len(words) > 3 else "main"
        if name != "model":
            return self.answer(*REFUSALS.get(name, (401, "RepoNotFound")))
        if revision not in (*COMMITS, *COMMITS.values()):
            return self.answer(404, "RevisionNotFound")
        commit = COMMITS.get(revision, revision)
        folder = self.server.folders[commit]
        if len(words) < 5 and self.server.trouble:
            return self.answer(self.server.trouble, "")
        if len(words) == 5 and self.server.failures.get(words[4], 0) > 0:
            self.server.failures[words[4]] -= 1
            return self.answer(429, "") if self.server.failures[words[4]] % 2 else self.connection.close()
        if len(words) < 5:
            files = [{"rfilename": path.name} for path in folder.iterdir() if path.name not in self.server.unlisted]
            return self.answer(
                200,
                "",
                json.dumps(
                    {"id": "us/model", "sha": commit, "siblings": files, "cardData": {"model-index": [{}]}}
                ).encode(),
            )
        if not (folder / words[4]).exists():
            return self.answer(404, "") if self.server.is_mirror else self.answer(404, "EntryNotFound", commit=commit)
        return self.answer(200, "", (folder / words[4]).read_bytes(), commit)

    do_HEAD = do_GET

    def answer(self, status, code, body=b"", commit="", message=""):
        self.send_response(status)
        headers = {"X-Error-Code": code, "X-Repo-Commit": commit, "ETag": hashlib.sha1(body).hexdigest()}
        for name, value in (headers | {"Content-Length": len(body), "X-Error-Message": message}).items():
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
    server.agents, server.trouble, server.failures, server.unlisted = set(), None, {}, ()
    server.is_mirror = False
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(hf_api.api, "endpoint", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(_http, "time", mock.Mock(wraps=time, sleep=mock.Mock()))  # the client's waits between retries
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
    with pytest.raises(EnsembleError, match=r"us/other .* cannot be fetched: .*refused"):
        hear("us/other")


@pytest.mark.parametrize("trouble", [None, 404], ids=["listed", "unlisted"])
def test_a_mirror_need_not_say_what_a_404_is_about(hub, tiny, trouble):
    hub.is_mirror, hub.trouble = True, trouble
    assert hear("us/model") == hear(tiny("wav2vec2"))
    stop(hub)
    assert hear("us/model") == hear(tiny("wav2vec2"))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("us/modle", "the hub has no such model. Check the spelling"),
        ("us/gated", "is gated. Accept its terms"),
        ("us/model@v9", "model@v9 is on the hub, but has no such revision"),
        ("us/token", "refuses your token. Unset HF_TOKEN"),
        ("us/disabled", "has been disabled"),
        ("us/spent", "Your allowance is spent"),
        ("us/bad", "That header is too long"),
        ("exp/run--2", "not a file or folder here, and cannot be a name on the hub"),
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
    assert CombinerStateFile.read(state).provenance.revisions == [COMMITS["old"], ""]
    Ensemble.load([f"us/model@{COMMITS['old']}", tiny("wavlm")], combiner_state=state)
    with pytest.raises(EnsembleError, match=f"us/model differs. Refit it, or give us/model@{COMMITS['old']}"):
        Ensemble.load(["us/model", tiny("wavlm")], combiner_state=state)


def test_the_hub_learns_only_what_is_downloaded(hub, caplog, tmp_path):
    pinned = f"us/model@{COMMITS['old']}"
    with caplog.at_level("INFO", "fairseq_ensemble"):
        hear(pinned)
    assert hub.agents and not any("torch" in agent or "agent" in agent for agent in hub.agents)
    assert "downloading from us/model" in caplog.text and "Invalid model-index" not in caplog.text
    assert not constants.HF_HUB_DISABLE_TELEMETRY
    hub.requests.clear()
    shutil.rmtree(tmp_path / "fairseq-ensemble", ignore_errors=True)  # only the hub's own cache is needed
    hear(pinned)
    assert hub.requests == []


def serve_a_copy(hub, folder, tmp_path):
    hub.folders[COMMITS["main"]] = shutil.copytree(folder, tmp_path / "served")
    return tmp_path / "served"


def downloads(hub):
    return {request.rpartition("/")[2] for request in hub.requests if "/resolve/" in request}


@pytest.mark.parametrize("trouble", [429, 404, 403, 200])
def test_a_hub_that_lists_no_files_still_serves_them(hub, tiny, trouble):
    hub.trouble, expected = trouble, hear(tiny("wav2vec2"))
    assert hear("us/model") == expected
    hub.requests.clear()
    assert hear("us/model") == expected and len(hub.requests) == 1


@pytest.mark.parametrize("trouble", [None, 429])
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
    fetched = {name for name in downloads(hub) if name.endswith(".safetensors") and (folder / name).exists()}
    assert fetched == {"part.safetensors", "adapter_model.safetensors"}


@pytest.mark.parametrize("name", ["us/model", f"us/model@{COMMITS['main']}"])
def test_the_card_and_templates_are_fetched_but_a_cached_model_can_do_without(hub, tiny, tmp_path, caplog, name):
    served = serve_a_copy(hub, tiny("wav2vec2"), tmp_path)
    (served / "README.md").write_text("---\nlanguage: [de, fra]\n---\n")
    (served / "chat_template.jinja").write_text("{{ messages }}")
    assert Ensemble.load(name).engine.spec.members[0].traits.languages == {"de", "fr"}
    cached = HubModel("us/model").folder
    for extra in ("README.md", "chat_template.jinja"):
        (cached / extra).unlink()
    stop(hub)
    assert Ensemble.load(name).engine.spec.members[0].traits.languages is None
    assert "could not be fetched, so it is taken to know every language" in caplog.text
    assert not _http.time.sleep.called


def test_dropped_connections_a_busy_hub_and_a_short_listing_are_got_past(hub, tiny, tmp_path):
    (serve_a_copy(hub, tiny("wav2vec2"), tmp_path) / "README.md").write_text("---\nlanguage: de\n---\n")
    hub.failures, hub.unlisted = dict.fromkeys(("config.json", "README.md", "model.safetensors"), 3), ("vocab.json",)
    assert Ensemble.load("us/model").engine.spec.members[0].traits.languages == {"de"}


def test_a_built_in_member_knows_its_languages_without_its_card():
    for name in read_ensemble_file("english")["members"][1:]:
        known = known_languages(mock.Mock(pinned_name=name))
        assert "en" in known and ("pl" in known) == ("parakeet" in name)


def test_an_update_that_stops_before_the_weights_leaves_the_earlier_model_usable(hub, tiny, monkeypatch):
    expected = hear("us/model")
    monkeypatch.setitem(COMMITS, "main", COMMITS["old"])
    hub.failures = {"model.safetensors": 99}
    with pytest.raises(EnsembleError, match="cannot be fetched"):
        hear("us/model")
    stop(hub)
    assert hear("us/model") == expected


def test_weights_in_the_cache_serve_though_the_hub_has_others(hub, tiny, tmp_path):
    served, pinned = serve_a_copy(hub, tiny("wav2vec2"), tmp_path), f"us/model@{COMMITS['main']}"
    torch.save(load_file(served / "model.safetensors"), HubModel(*pinned.split("@")).folder / "pytorch_model.bin")
    stop(hub)
    assert hear(pinned)[0].text == hear(tiny("wav2vec2"))[0].text


def test_a_config_may_name_the_weights(hub, tiny, tmp_path):
    served = serve_a_copy(hub, tiny("wav2vec2"), tmp_path)
    (served / "model.safetensors").rename(served / "own.safetensors")
    config = json.loads((served / "config.json").read_text()) | {"transformers_weights": "own.safetensors"}
    (served / "config.json").write_text(json.dumps(config))
    assert hear("us/model") == hear(served) == hear(tiny("wav2vec2"))


def test_a_mirrors_password_is_never_shown(hub, monkeypatch, caplog):
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace("://", "://ann:made-up@")
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    with pytest.raises(EnsembleError, match="503") as refusal:
        hear("us/down")
    assert "Retrying" in caplog.text and "made-up" not in str(refusal.value) + caplog.text


def test_an_unusable_cache_is_not_blamed_on_the_hub(hub, tmp_path):
    (tmp_path / "cache").write_text("not a folder")
    with pytest.raises(EnsembleError, match="cannot be saved in the hub's cache"):
        hear("us/model")
