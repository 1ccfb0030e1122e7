"""Stock fairseq and both engines, side by side.

    python benchmarks/engines.py [--members 1,3,5,10] [--rounds 3] [--an4 DIR] [--librispeech DIR]

The members are `s2t_transformer`s of the thesis's size with random weights, so that stock can run them too. Inputs
last 7 s, and every output has exactly 30 tokens (100 with characters). On a GPU everything runs in fp16.
"""

import argparse
import copy
import logging
import tempfile
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from fairseq.models.speech_to_text.s2t_transformer import S2TTransformerModel, s2t_transformer_s
from fairseq.sequence_generator import SequenceGenerator

from fairseq_ensemble import Ensemble, build_combiner
from fairseq_ensemble.cli import demo
from fairseq_ensemble.data.audio_files import read_audio
from fairseq_ensemble.data.vocabulary import Vocabulary
from fairseq_ensemble.features import FeatureConfig, FrontEnd
from fairseq_ensemble.members import Location, Member, MemberSpec
from fairseq_ensemble.members.checkpoints.fairseq_data import as_dictionary
from fairseq_ensemble.members.checkpoints.generic import GenericGroup
from fairseq_ensemble.members.groups import build_groups
from fairseq_ensemble.members.token_set import TokenSet
from fairseq_ensemble.models.stock_repairs import mask_padding
from fairseq_ensemble.options import Options
from fairseq_ensemble.search.beam.search import search
from fairseq_ensemble.search.encoded import encode
from fairseq_ensemble.search.setup import DecodingSetup
from fairseq_ensemble.search.sources import Sources

from measuring import Remote, best_seconds, peak_megabytes, print_row, resident_megabytes, seconds_of

logging.disable(logging.INFO)


ON_GPU = torch.cuda.is_available()
DEVICE, DTYPE = ("cuda", torch.float16) if ON_GPU else ("cpu", torch.float32)
SHAPES = [(1, 1), (1, 5), (16, 5), *([(128, 5)] if ON_GPU else [])]  # batch and beam
ENGINES = ["generic", "stacked", *(["graphs"] if ON_GPU else [])]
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


class Prebuilt(MemberSpec):
    """A model that is in memory already, and reads its features as they are given."""

    reads, fingerprint, input_key = "speech", "", "features"

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__(Location("random"), Options())
        self._model, self.traits.beam_stop = model, "stock"

    @classmethod
    def recognizes(cls, location: Location, options: Options) -> bool:
        return False

    def prepare(self, source: torch.Tensor) -> torch.Tensor:
        return source

    def load(self, device: torch.device, dtype: torch.dtype) -> torch.nn.Module:
        mask_padding(self._model)
        return self._model

    def build_group(self, member: Member) -> GenericGroup:
        return GenericGroup(member)


class Decoder:
    """One engine with its members."""

    def __init__(self, engine: str, count: int, tokens: int = 10_000, ctc_weight: float = 0.0) -> None:
        self._before, self._length = resident_megabytes(), 30 if tokens > 100 else 100
        self._models, self._dictionary = build_members(count, tokens, with_ctc=ctc_weight > 0)
        self._groups = None
        if engine != "stock":
            token_set = TokenSet(Vocabulary(self._dictionary.symbols), "members")
            self._members = [
                Member(spec, spec.load(DEVICE, DTYPE), token_set, ctc_weight) for spec in map(Prebuilt, self._models)
            ]
            self._options = Options(
                engine="generic" if engine == "generic" else "stacked", cuda_graphs=engine == "graphs"
            )
            self._groups = build_groups(self._members, range(count), self._options)
        self._rules: dict[int, DecodingSetup] = {}  # by beam; each keeps its graphs
        self.seconds(1, 2)  # warm-up

    def seconds(self, batch: int, beam: int) -> float:
        source, lengths = torch.randn(batch, FRAMES, 80).to(DEVICE, DTYPE), torch.full((batch,), FRAMES, device=DEVICE)
        limits = {"min_len": self._length, "max_len_b": self._length}
        if self._groups is None:
            stock = SequenceGenerator(self._models, self._dictionary, beam_size=beam, **limits)
            sample = {"net_input": {"src_tokens": source, "src_lengths": lengths}}
            return seconds_of(lambda: stock.generate(self._models, sample))
        options = self._options.overridden({"beam": beam, **limits})
        rule = self._rules.setdefault(
            beam, DecodingSetup(self._members, range(len(self._members)), build_combiner(), options)
        )
        return seconds_of(
            lambda: search(encode(self._members, self._groups, Sources(list(source), lengths, "speech")), rule)
        )

    def megabytes(self) -> float:
        """The peak so far, members included."""
        return torch.cuda.max_memory_allocated() / 2**20 if ON_GPU else peak_megabytes() - self._before


def take_turns(decoders: list[Remote], shape: tuple[int, int], rounds: int) -> np.ndarray:
    """Seconds, [decoders, rounds]. Taking turns spreads a shared machine's slow spells over all of them."""
    return np.array([[decoder.call("seconds", *shape) for decoder in decoders] for _ in range(rounds)]).T


def print_engines(member_counts: list[int], rounds: int) -> None:
    print_row("Members", "Batch, beam", "Stock, s", *ENGINES, f"Peak MB: stock, {', '.join(ENGINES)}", header=True)
    for count in member_counts:
        with ExitStack() as processes:
            decoders = [processes.enter_context(Remote(Decoder, engine, count)) for engine in ("stock", *ENGINES)]
            for batch, beam in SHAPES:
                stock, *others = take_turns(decoders, (batch, beam), rounds)
                ratios = (f"{np.median(stock / seconds):.2f}x" for seconds in others)
                peaks = ", ".join(f"{decoder.call('megabytes'):.0f}" for decoder in decoders)
                print_row(count, f"{batch}, {beam}", f"{np.median(stock):.2f}", *ratios, peaks)


def print_joint_ctc(rounds: int) -> None:
    shapes = [(1, 5), (16, 5)]
    print_row("Joint CTC, 5 members, stacked", *(f"Batch {batch}, beam {beam}" for batch, beam in shapes), header=True)
    for tokens in (32, 10_000):
        with Remote(Decoder, "stacked", 5, tokens) as plain, Remote(Decoder, "stacked", 5, tokens, 0.5) as joint:
            times = [take_turns([plain, joint], shape, rounds) for shape in shapes]
        print_row(f"{tokens} tokens", *(f"{np.median(pair[1] / pair[0]) - 1:+.0%}" for pair in times))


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
    front_end = FrontEnd(FeatureConfig(Path(name).stem) for name in demo.MEMBERS)
    seconds = best_seconds(lambda: [front_end([read_audio(file)])[0].shape for file in files])
    print(f"Reading {len(files)} files and computing five features, one core: {audio_seconds / seconds:.0f}x real time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--members", default="1,3,5,10")
    parser.add_argument("--rounds", type=int, default=3, help="each ratio is the median over this many rounds")
    parser.add_argument("--an4", type=Path, help="also decode this corpus with the demo's members")
    parser.add_argument("--librispeech", type=Path, help="also time reading and features on these FLAC files")
    arguments = parser.parse_args()
    print(
        f"torch {torch.__version__},", torch.cuda.get_device_name() if ON_GPU else f"{torch.get_num_threads()} threads"
    )
    print_engines([int(count) for count in arguments.members.split(",")], arguments.rounds)
    print()
    print_joint_ctc(arguments.rounds)
    if arguments.an4:
        print()
        print_real_decoding(arguments.an4)
    if arguments.librispeech:
        print()
        print_features(arguments.librispeech)
