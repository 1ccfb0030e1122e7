"""Stock fairseq and both engines, side by side.

    python benchmarks/engines.py [--members 1,3,5,10] [--an4 DIR] [--librispeech DIR]

The members are `s2t_transformer`s of the thesis's size with random weights, so that stock can run them too. Inputs
last 7 s, and every output has exactly 30 tokens (100 with characters). On a GPU everything runs in fp16.
"""

import argparse
import copy
import logging
import tempfile
from argparse import Namespace
from pathlib import Path
from types import SimpleNamespace

import torch
from fairseq.models.speech_to_text.s2t_transformer import S2TTransformerModel, s2t_transformer_s
from fairseq.sequence_generator import SequenceGenerator

from fairseq_ensemble import Ensemble, build_combiner
from fairseq_ensemble.cli import demo
from fairseq_ensemble.compat.speech_padding import mask_padding
from fairseq_ensemble.data.audio_files import read_audio
from fairseq_ensemble.data.vocabulary import as_dictionary
from fairseq_ensemble.decoding.combined import Rule
from fairseq_ensemble.decoding.generator import EnsembleGenerator
from fairseq_ensemble.decoding.grouping import build_engine
from fairseq_ensemble.decoding.member import Member
from fairseq_ensemble.features import FeatureConfig, FrontEnd

from measuring import best_seconds, in_new_process, peak_megabytes, print_row, resident_megabytes

logging.disable(logging.WARNING)

ON_GPU = torch.cuda.is_available()
DEVICE, DTYPE = ("cuda", torch.float16) if ON_GPU else ("cpu", torch.float32)
SHAPES = [(1, 1), (1, 5), (16, 5), *[(128, 5)] * ON_GPU]  # batch and beam
ENGINES = ["generic", "stacked", *["graphs"] * ON_GPU]
FRAMES = 700


def build_members(count: int, tokens: int, with_ctc: bool) -> tuple[list, object]:
    dictionary = as_dictionary([str(token) for token in range(tokens)])
    settings = Namespace(input_feat_per_channel=80, input_channels=1, share_decoder_input_output_embed=True)
    settings.max_source_positions, settings.max_target_positions, settings.ctc_weight = 6000, 1024, float(with_ctc)
    s2t_transformer_s(settings)
    torch.manual_seed(0)
    first = S2TTransformerModel.build_model(settings, SimpleNamespace(target_dictionary=dictionary)).to(DEVICE, DTYPE)
    models = [first, *(copy.deepcopy(first) for _ in range(count - 1))]  # the values do not affect the time
    for model in models:
        model.make_generation_fast_()
    return models, dictionary


def measure(
    engine: str, count: int, shapes: list, tokens: int = 10_000, shares: tuple = (0.0,)
) -> list[tuple[float, float]]:
    """Seconds and peak megabytes for each shape and CTC share. The peak includes the members."""
    before = resident_megabytes()
    models, dictionary = build_members(count, tokens, with_ctc=any(shares))
    length = 30 if tokens > 100 else 100
    results = []
    for share in shares:
        if engine != "stock":
            members = [Member(str(index), model, ctc_weight=share) for index, model in enumerate(models)]
            for model in models:
                mask_padding(model)
            kind = "generic" if engine == "generic" else "stacked"
            built = build_engine(members, range(count), kind, dictionary.eos(), graphs=engine == "graphs")
        for batch, beam in shapes:
            search = {"beam_size": beam, "min_len": length, "max_len_b": length}
            if engine == "stock":
                generator = SequenceGenerator(models, dictionary, **search)
            else:
                generator = EnsembleGenerator(
                    models, dictionary, built, Rule(build_combiner(), list(range(count))), None, **search
                )
            source = torch.randn(batch, FRAMES, 80).to(DEVICE, DTYPE)
            sample = {"net_input": {"src_tokens": source, "src_lengths": torch.full((batch,), FRAMES, device=DEVICE)}}
            seconds = best_seconds(lambda: generator.generate(models, sample), budget=1.0 * count)  # noqa: B023
            results.append(
                (seconds, torch.cuda.max_memory_allocated() / 2**20 if ON_GPU else peak_megabytes() - before)
            )
    return results


def print_engines(member_counts: list[int]) -> None:
    print_row("Members", "Batch, beam", "Stock, s", *ENGINES, f"Peak MB: stock, {', '.join(ENGINES)}", header=True)
    for count in member_counts:
        by_engine = [in_new_process(measure, engine, count, SHAPES) for engine in ("stock", *ENGINES)]
        for (batch, beam), stock, *others in zip(SHAPES, *by_engine, strict=True):
            ratios = (f"{stock[0] / seconds:.2f}x" for seconds, _ in others)
            print_row(
                count,
                f"{batch}, {beam}",
                f"{stock[0]:.2f}",
                *ratios,
                ", ".join(f"{peak:.0f}" for _, peak in (stock, *others)),
            )


def print_joint_ctc() -> None:
    shapes = [(1, 5), (16, 5)]
    print_row("Joint CTC, 5 members, stacked", *(f"Batch {batch}, beam {beam}" for batch, beam in shapes), header=True)
    for tokens in (32, 10_000):
        times = [seconds for seconds, _ in in_new_process(measure, "stacked", 5, shapes, tokens, (0.0, 0.5))]
        print_row(
            f"{tokens} tokens",
            *(f"{joint / plain - 1:+.0%}" for plain, joint in zip(times[:2], times[2:], strict=True)),
        )


def print_real_decoding(corpus: Path) -> None:
    print_row("AN4 test, five trained members, from files to text", "Seconds", "Against generic", header=True)
    with tempfile.TemporaryDirectory() as folder:
        data, times = demo.write_an4_manifests(corpus, Path(folder)), []
        for engine in ENGINES:
            flags = {"cuda_graphs": True} if engine == "graphs" else {"engine": engine}
            ensemble = Ensemble.load(demo.MEMBERS, data, fp16=ON_GPU, **flags)
            times.append(best_seconds(lambda: ensemble.decode("test")))  # noqa: B023
            print_row(engine, f"{times[-1]:.2f}", f"{times[0] / times[-1]:.2f}x")


def print_features(corpus: Path) -> None:
    torch.set_num_threads(1)
    files = sorted(map(str, corpus.rglob("*.flac")))[:200]
    audio_seconds = sum(len(audio.samples) / audio.sample_rate for audio in map(read_audio, files))
    front_end = FrontEnd(FeatureConfig(path.stem) for path in demo.MEMBERS)
    seconds = best_seconds(lambda: [front_end([read_audio(file)])[0].shape for file in files])
    print(f"Reading {len(files)} files and computing five features, one core: {audio_seconds / seconds:.0f}x real time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--members", default="1,3,5,10")
    parser.add_argument("--an4", type=Path, help="also decode this corpus with the demo's members")
    parser.add_argument("--librispeech", type=Path, help="also time reading and features on these FLAC files")
    arguments = parser.parse_args()
    print(
        f"torch {torch.__version__},", torch.cuda.get_device_name() if ON_GPU else f"{torch.get_num_threads()} threads"
    )
    print_engines([int(count) for count in arguments.members.split(",")])
    print()
    print_joint_ctc()
    if arguments.an4:
        print()
        print_real_decoding(arguments.an4)
    if arguments.librispeech:
        print()
        print_features(arguments.librispeech)
