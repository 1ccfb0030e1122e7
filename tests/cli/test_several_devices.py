"""Two gloo processes on this machine."""

import json
import sys
from pathlib import Path

import pytest
import torch

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.data.checkpoints import read_checkpoint
from fairseq_ensemble.members.groups import RemoteGroup

from helpers import CLIPS, MEMBERS, SPEECH, TRANSFORMER, TWO_RANKS, generate, joined, ours, run_installed
from ranks import on_two_ranks

BIN = Path(sys.executable).parent
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface and reads /proc"),
]


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def test_training_is_killed_and_resumes(speech_data, tmp_path):
    flags = (
        *(speech_data, *SPEECH, "--save-dir", tmp_path),
        "--cpu --distributed-backend gloo --arch asr_transformer_tiny --encoder-layers 1",
        "--optimizer adam --batch-size 2 --valid-subset dev --num-workers 0 --no-epoch-checkpoints",
    )
    last = tmp_path / "checkpoint_last.pt"
    assert on_two_ranks("fairseq_cli.train", *flags, "--max-update 3000", kill_when=last.exists).returncode != 0
    reached = read_checkpoint(last)["optimizer_history"][-1]["num_updates"]
    resumed = run_installed(
        "torchrun", TWO_RANKS, "--no-python", BIN / "fairseq-train", *flags, "--max-update", reached + 3
    )
    assert resumed.returncode == 0, resumed.stderr
    assert "training on 2 devices" in resumed.stdout
    assert [run["num_updates"] for run in read_checkpoint(last)["optimizer_history"]] == [reached, reached + 3]


def test_a_stock_transformer_trains_on_two_ranks(text_data, tmp_path):
    done = on_two_ranks(
        *("fairseq_cli.train", text_data, TRANSFORMER, "--save-dir", tmp_path),
        "--cpu --distributed-backend gloo --optimizer adam --batch-size 8 --num-workers 0 --max-update 3",
    )
    assert done.returncode == 0, done.stderr
    assert read_checkpoint(tmp_path / "checkpoint_last.pt")["optimizer_history"][-1]["num_updates"] == 3


def test_two_ranks_decode_as_one(tmp_path):
    flags = ("decode", CLIPS, "--path", joined(MEMBERS[:2]), "--combiner geometric --batch-size 7 --output")
    done = run_installed("torchrun", TWO_RANKS, "-m fairseq_ensemble", *flags, tmp_path / "two")
    # Some torch builds print gloo's own lines first.
    assert done.stdout.endswith(ours(*flags, tmp_path / "one")) and done.stdout.count("30 utterances, WER") == 1
    assert (tmp_path / "two").read_text() == (tmp_path / "one").read_text()


def test_a_dead_rank_fails_the_job_and_a_rerun_finishes_it(few_clips, tmp_path):
    (tmp_path / "frail.py").write_text(
        "import os\nfrom fairseq_ensemble import Combiner\n"
        "class Frail(Combiner):\n"
        "    def forward(self, log_probs):\n"
        "        if os.environ.get('RANK') == os.environ.get('DOOMED', 'none'): os._exit(9)\n"
        "        return log_probs.mean(0)\n"
    )
    members = (few_clips, "--path", joined(MEMBERS[:2]), "--batch-size 2 --beam 1")
    flags = ("compare", *members, f"--combiners weighted,{tmp_path}/frail.py:Frail --output")
    died = on_two_ranks("fairseq_ensemble", *flags, tmp_path / "two", DOOMED="1")
    assert died.returncode != 0 and {path.name for path in tmp_path.glob("two/*")} <= {".progress"}
    assert on_two_ranks("fairseq_ensemble", *flags, tmp_path / "two").returncode == 0
    ours(*flags, tmp_path / "one")
    one, two = ((tmp_path / name / "hypotheses" / "test.jsonl").read_text() for name in ("one", "two"))
    assert one == two and len({json.loads(line)["id"] for line in two.splitlines()}) == 4


def test_job_array_shards_cover_each_utterance_once():
    flags = (*SPEECH, "--beam 1 --batch-size 7 --num-shards 2 --shard-id")
    first, second = (generate(CLIPS, MEMBERS[:1], *flags, shard).texts for shard in (0, 1))
    assert first and second and sorted([*first, *second]) == list(range(30))


def test_members_on_other_devices_give_the_same_result():
    """With one device to test on, every group is wrapped as if it were remote."""
    ensemble = Ensemble.load(MEMBERS[:3], CLIPS, member_devices="cpu,cpu")
    expected, engine = ensemble.decode("dev"), ensemble.engine
    engine.groups = [RemoteGroup(group, torch.device("cpu")) for group in engine.groups]
    assert ensemble.decode("dev") == expected
    for name in ("cuda:99", "mps", "meta"):
        with pytest.raises(EnsembleError, match=f"cannot use '{name}'"):
            Ensemble.load(MEMBERS[:2], member_devices=f"cpu,{name}")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("flags", [{}, {"cuda_graphs": True}, {"member_devices": "cuda:0,cpu"}])
def test_a_gpu_gives_the_cpus_result(flags):
    assert Ensemble.load(MEMBERS, CLIPS, **flags).decode("dev") == Ensemble.load(MEMBERS, CLIPS, cpu=True).decode("dev")
