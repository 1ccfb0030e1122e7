"""Views of a member, with the demo's members and with small members of every speech kind."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import torch
from scripted_members import Hears, decoded

from fairseq_ensemble import Ensemble, EnsembleError, System, build_combiner
from fairseq_ensemble.data.audio_files import read_audio
from fairseq_ensemble.engine.ensemble_file import read_ensemble_file, resolve_options
from fairseq_ensemble.engine.spec import EnsembleSpec
from fairseq_ensemble.members.unpadded import UnpaddedGroup
from fairseq_ensemble.search.drafts import disagreement_among
from fairseq_ensemble.search.hypothesis import spread_over_source
from fairseq_ensemble.support.arguments import split_paths
from fairseq_ensemble.support.hub import without_commit
from fairseq_ensemble.support.naming import name_members

import tiny_transducers
from helpers import MEMBERS, ROOT, SPEECH, clip_rows, generate, joined, ours

MEL, MFCC, *_ = MEMBERS
_, AUDIO, TEXTS = zip(*clip_rows()[:3], strict=True)
DENOISE = f"{ROOT}/examples/my_view.py:denoise"


def spec_of(*members, **options):
    return EnsembleSpec(resolve_options({"members": list(map(str, members))} | options))


def function_in(folder, body):
    (folder / f"{folder.name}.py").write_text(f"def change(samples, rate):\n    {body}\n")
    return f"{folder}/{folder.name}.py:change"


@pytest.fixture(scope="module")
def model_of(tiny, tmp_path_factory):
    transducer = tiny_transducers.save("parakeet_tdt", tmp_path_factory.mktemp("views") / "tdt")
    return lambda kind: {"fairseq": MEL, "transducer": transducer}.get(kind) or tiny(kind)


@pytest.mark.parametrize("kind", ["fairseq", "wav2vec2", "whisper", "transducer"])
def test_a_view_is_the_model_on_changed_audio_with_the_same_weights(model_of, kind):
    model, audio = model_of(kind), read_audio(str(AUDIO[0]))
    ensemble = Ensemble.load([f"{model}[speed=0.9]", model, f"{model}[shift=0.25,speed=1.1]"])
    shifted = type(audio)(torch.cat([torch.zeros(audio.sample_rate // 4), audio.samples]), audio.sample_rate)
    changed = [audio.at_speed(0.9).samples, audio.samples, shifted.at_speed(1.1).samples]
    alone = Ensemble.load([model])
    expected = [alone.profiles([samples], TEXTS[0], audio.sample_rate)[0][0] for samples in changed]
    profile, _ = ensemble.profiles(AUDIO[:2], TEXTS[:2])
    torch.testing.assert_close(profile.exp(), torch.stack(expected).exp(), atol=2e-3, rtol=0)
    assert not torch.allclose(profile[0], profile[1], atol=1e-2)
    assert len({id(member.model) for member in ensemble.engine.members}) == len(ensemble.engine.groups) == 1


def test_a_view_runs_beside_the_other_members_of_its_stack():
    views = Ensemble.load([MEL, f"{MFCC}[speed=0.9]", MEMBERS[2], f"{MEL}[speed=1.1]"])
    alone = [Ensemble.load([member.name]).profiles(AUDIO[0], TEXTS[0])[0][0] for member in views.engine.members]
    torch.testing.assert_close(views.profiles(AUDIO[0], TEXTS[0])[0].exp(), torch.stack(alone).exp(), atol=1e-4, rtol=0)


def test_the_views_of_a_ctc_model_are_one_batch(tiny, monkeypatch):
    ensemble, sizes = Ensemble.load(f"{tiny('wav2vec2')}:{tiny('wav2vec2')}[speed=0.9]"), []
    (group,) = ensemble.engine.groups
    assert isinstance(group, UnpaddedGroup) and ensemble.engine.spec.search == "consensus"
    encode = group._frames_of_each
    monkeypatch.setattr(group, "_frames_of_each", lambda sources: sizes.append(len(sources)) or encode(sources))
    ensemble.transcribe(AUDIO, vad=False)
    assert sizes == [6]


@pytest.mark.parametrize("search", ["beam", "consensus"])
@pytest.mark.parametrize("aligner", ["auto", "attention"])
def test_times_are_those_of_the_recording(search, aligner):
    plain, viewed = (
        Ensemble.load([name], search=search).transcribe(AUDIO[1], vad=False, aligner=aligner)[0].words
        for name in (MEL, f"{MEL}[shift=0.4,speed=0.9]")
    )
    pairs = [(one.start, other.start) for one, other in zip(plain, viewed, strict=False) if one.text == other.text]
    assert len(pairs) >= 5 and np.median(np.abs(np.diff(pairs[1:]))) < 0.08


def test_attention_is_printed_for_the_frames_of_the_recording():
    (member,) = spec_of(f"{MEL}[shift=0.2,speed=0.5]").members
    attention = torch.eye(241)[[140]]  # at 1.4 s of what it heard
    assert spread_over_source(attention, 100, member.view).argmax() == 50


def test_views_share_their_models_weight_unless_weights_are_given():
    ensemble = Ensemble.load([MEL, f"{MEL}[speed=0.9]", MFCC, f"{MEL}[speed=1.1]"])

    def weights(system):
        return ensemble.engine.setup(system).combiner.weights

    assert weights(ensemble.system).tolist() == pytest.approx([1 / 6, 1 / 6, 1 / 2, 1 / 6])
    assert weights(System(members=[1, 2, 3])).tolist() == pytest.approx([1 / 4, 1 / 2, 1 / 4])
    assert weights(System(members=[1, 2])) is None and ensemble.combiner.weights is None
    assert weights(System(build_combiner("average", weights=[1] * 4))).tolist() == [0.25] * 4


def test_views_that_agree_count_as_one_model():
    heard = [Hears("we saw the shop", probability=0.9)] * 3 + [Hears("we saw the ship")]
    text, words = decoded(*heard, models=[0, 0, 0, 1])
    assert text == "we saw the ship" and words[-1].agreement == 0.5
    assert decoded(*heard)[0] == "we saw the shop"
    assert disagreement_among(["ab", "ab", "ab", "cb"], [0, 0, 0, 3]) == [0.5] * 4
    assert disagreement_among(["ab", "ab", "cb"], [0, 0, 0]) == [0.25, 0.25, 0.5]


def test_views_do_not_set_aside_another_models_draft():
    heard = [Hears("one two three four", probability=0.8)] * 3 + [Hears("we saw a sheep")]
    assert decoded(*heard, models=[0, 0, 0, 1])[0] == "we saw a sheep"


def test_names_with_colons_and_revisions(caplog):
    caplog.set_level("INFO", "fairseq_ensemble")  # an earlier command may have left it verbose
    pinned = f"org/model@{'a' * 40}"
    members = [pinned, f"{pinned}[speed=0.9]", f"{pinned}[audio=/home/me/my.py:f,shift=0.1]", "run[1]/b.pt"]
    assert split_paths(joined(members)) == members
    assert name_members(members) == ["model", "model[speed=0.9]", "model[audio=my.py:f,shift=0.1]", "b"]
    assert without_commit(members[1]) == "org/model[speed=0.9]"
    options = resolve_options({"members": members, "on_demand": "org/model[speed=0.9]"})
    assert list(map(options.is_on_demand, members)) == [False, True, False, False]


def test_a_file_with_brackets_in_its_name_is_no_view(tmp_path):
    (member,) = spec_of(shutil.copy(MEL, tmp_path / "run[lr=0.1]")).members
    assert not member.view.key


def test_the_denoiser_of_the_examples_works_in_every_command(few_clips, tmp_path):
    members = [MEL, f"{MEL}[audio={DENOISE}]"]
    texts = Ensemble.load(members, few_clips, beam=2).decode("test").hypotheses["ensemble"]
    assert generate(few_clips, members, *SPEECH, "--beam 2").best == texts
    assert "mel[audio=my_view.py:denoise]" in ours("explain --all --path", joined(members), AUDIO[0])
    ours("compare", few_clips, "--path", joined(members), "--combiners geometric --beam 1 --output", tmp_path)
    assert str(ROOT) not in (tmp_path / "results.json").read_text()
    recommended = Ensemble.load(tmp_path / "ensemble.yaml", trust_checkpoints=True)
    assert recommended.transcribe(AUDIO[0])[0].text


def test_the_denoiser_of_the_examples_removes_noise():
    (member,) = spec_of(f"{MEL}[audio={DENOISE}]").members
    clean = read_audio(str(AUDIO[1]))
    noise = torch.randn(len(clean.samples), generator=torch.Generator().manual_seed(0)) * clean.samples.std()
    denoised = member.view(type(clean)(clean.samples + noise, clean.sample_rate))
    assert (denoised.samples - clean.samples).std() < 0.7 * noise.std()


def test_a_file_that_names_code_needs_trust(tmp_path):
    (tmp_path / "marks.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\nsame = lambda x, rate: x\n")
    (file := tmp_path / "ensemble.yaml").write_text(f"members:\n- {MEL}\n- {MEL}[ audio = marks.py:same ]\n")
    with pytest.raises(EnsembleError, match=r"could do anything.*--trust-checkpoints"):
        Ensemble.load(file)
    assert not (tmp_path / "ran").exists()
    file.write_text(f"members:\n- {MEL}\n- {MEL}[audio=marks.py:same]\n")
    assert read_ensemble_file(file)["members"][1] == f"{MEL}[audio={tmp_path}/marks.py:same]"
    assert Ensemble.load(file, trust_checkpoints=True).transcribe(AUDIO[0])[0].text


def test_a_changed_view_does_not_resume_a_run(tmp_path):
    function = function_in(tmp_path, "return samples")
    digests = [spec_of(f"{MEL}{view}").digest() for view in ("", "[speed=0.9]", "[speed=1.1]", f"[audio={function}]")]
    function_in(tmp_path, "return -samples")
    assert len({*digests, spec_of(f"{MEL}[audio={function}]").digest()}) == 5
    assert spec_of(f"{MEL}[speed=0.90]").digest() == digests[1]


def test_functions_are_told_apart_by_the_names_that_were_typed(tmp_path):
    (file := tmp_path / "a, b" / "gains.py").parent.mkdir()
    file.write_text(
        "from functools import partial\nf = lambda x, rate, gain: gain * x\na, b = (partial(f, gain=g) for g in (1, 9))"
    )
    first, second = (spec_of(f"{MEL}[audio={file}:{name},speed=0.9]") for name in "ab")
    assert first.digest() != second.digest() and first.provenance("dev").members != second.provenance("dev").members


def test_a_fitted_state_knows_its_views(few_clips, tmp_path):
    state = tmp_path / "state.safetensors"
    Ensemble.load([MEL, f"{MEL}[speed=0.9]"], few_clips).fit("dev", "log_linear", output=state)
    assert spec_of(MEL, f"{MEL}[speed=0.9]", combiner_state=state).combiner.has_state
    with pytest.raises(EnsembleError, match="fitted on other members"):
        spec_of(MEL, f"{MEL}[speed=1.1]", combiner_state=state)


def test_a_slow_view_shortens_what_a_model_can_hear(tiny, tmp_path):
    whisper = tiny("whisper")
    plain, slow = (spec_of(name).members[0].limits.source for name in (whisper, f"{whisper}[speed=0.5,shift=0.1]"))
    assert slow == plain // 2 - 10
    soundfile.write(tmp_path / "long.wav", np.tile(soundfile.read(AUDIO[1])[0], 4), 16_000)
    printed = json.loads(
        ours("transcribe --json --no-vad --beam 1 --path", f"{whisper}[speed=0.5]", tmp_path / "long.wav")
    )
    assert max(segment["end"] - segment["start"] for segment in printed["segments"]) <= plain / 200 + 0.03


@pytest.mark.parametrize(
    ("view", "message"),
    [
        ("[sped=0.9]", "no setting 'sped'"),
        ("[speed=9]", "speed must be from 0.5 to 2"),
        ("[speed=0.955]", "in steps of 0.01"),
        ("[speed=nan]", "speed must be"),
        ("[shift=-0.1]", "shift must be from 0 to 1 seconds"),
        ("[speed=0.9,speed=1.1]", "each setting once"),
        ("[audio=missing.py:f]", "Cannot import the function"),
        ("[audio=json:missing]", "must name a function"),
    ],
)
def test_a_bad_view_is_refused(view, message):
    with pytest.raises(EnsembleError, match=f"mel.pt.*{message}"):
        spec_of(f"{MEL}{view}")


@pytest.mark.parametrize(
    ("body", "message"),
    [("return samples[::2]", "keep the length"), ("return None", "finite floats"), ("return samples[None]", "one dim")],
)
def test_a_function_that_returns_something_else_is_refused(tmp_path, body, message):
    with pytest.raises(EnsembleError, match=message):
        Ensemble.load(f"{MEL}[audio={function_in(tmp_path, body)}]").transcribe(AUDIO[0])


def test_a_function_cannot_change_the_other_members_audio(tmp_path):
    function = function_in(tmp_path, "samples[::2] = 0; return samples")
    (profile,) = Ensemble.load([f"{MEL}[audio={function}]", MEL]).profiles(AUDIO[0], TEXTS[0])
    torch.testing.assert_close(profile[1], Ensemble.load([MEL]).profiles(AUDIO[0], TEXTS[0])[0][0])


def test_views_are_only_of_a_model_that_hears_audio(tiny, tmp_path):
    with pytest.raises(EnsembleError, match="reads none"):
        spec_of(f"{tiny('t5')}[speed=0.9]", source_prefix="")
    with pytest.raises(EnsembleError, match="whole ensemble"):
        spec_of("demo[speed=0.9]")
    np.save(tmp_path / "features.npy", np.random.default_rng(0).random((100, 80)))
    with pytest.raises(EnsembleError, match="holds stored features"):
        Ensemble.load(f"{MEL}[speed=0.9]").transcribe(tmp_path / "features.npy")
