"""A lone pretrained member against transformers' own greedy search, in float32.

python examples/against_transformers.py openai/whisper-tiny.en LibriSpeech/test-clean
python examples/against_transformers.py facebook/wav2vec2-base-960h LibriSpeech/test-clean
python examples/against_transformers.py google-t5/t5-small sentences.en
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import soundfile
import torch
import transformers

from fairseq_ensemble import Ensemble
from fairseq_ensemble.data.audio_files import read_audio
from fairseq_ensemble.engine.decoding import decode_batches
from fairseq_ensemble.engine.inputs import build_dataset


@dataclass
class Output:
    text: str
    scores: torch.Tensor  # of each token but the last; a CTC model has one, for the whole text


class Reference:
    """What a user of transformers would run, one input at a time."""

    def __init__(self, name: str, prefix: str = "", **generation: Any) -> None:
        config = transformers.AutoConfig.from_pretrained(name)
        self.is_ctc, self._prefix, self._generation = not config.is_encoder_decoder, prefix, generation
        self._reads_text = type(config) in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
        kind = "CTC" if self.is_ctc else "Seq2SeqLM" if self._reads_text else "SpeechSeq2Seq"
        self._model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name, dtype=torch.float32).eval()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self._extractor = None if self._reads_text else transformers.AutoFeatureExtractor.from_pretrained(name)

    @torch.no_grad()
    def __call__(self, source: Any) -> Output:
        if self._extractor is None:
            inputs = self.tokenizer(self._prefix + source, return_tensors="pt")
        else:
            inputs = self._extractor(read_audio(str(source)).samples.numpy(), sampling_rate=16_000, return_tensors="pt")
        if self.is_ctc:
            return self._best_path(self._model(**inputs).logits[0].log_softmax(1))
        options = {"num_beams": 1, "max_new_tokens": 400, "output_scores": True, "return_dict_in_generate": True}
        output = self._model.generate(**inputs, **options | self._generation)
        ids = output.sequences[0, -len(output.scores) :]
        scores = torch.cat(output.scores).log_softmax(1).gather(1, ids[:, None])[:, 0]
        is_text = ~torch.isin(ids, torch.tensor(self.tokenizer.all_special_ids))
        return Output(" ".join(self.tokenizer.decode(ids[is_text]).split()), scores[is_text])

    def _best_path(self, frames: torch.Tensor) -> Output:
        text = " ".join(self.tokenizer.decode(frames.argmax(1)).split())
        letters = self.tokenizer(text).input_ids
        # The last word may or may not be followed by a word break.
        endings = [torch.tensor(tokens) for tokens in (letters, [*letters, self.tokenizer.word_delimiter_token_id])]
        losses = [
            torch.ctc_loss(frames[:, None].double(), ending[None], [len(frames)], [len(ending)], reduction=2)
            for ending in endings
        ]
        return Output(text, (-torch.stack(losses)).logsumexp(0).float()[None])


def decode(ensemble: Ensemble, sources: Sequence[Any], is_ctc: bool) -> list[Output]:
    engine, outputs = ensemble.engine, {}
    for rule, batch, found in decode_batches(engine, ensemble.system, build_dataset(engine.corpus, sources)):
        for row, (best, *_) in zip(batch.rows, found, strict=True):
            text = rule.detokenize(best.tokens)
            outputs[row] = Output(text, best.token_scores.sum()[None] if is_ctc else best.token_scores[:-1])
    return [outputs[row] for row in sorted(outputs)]


def agreement(ours: Sequence[Output], theirs: Sequence[Output]) -> tuple[int, float]:
    """The number of equal texts, and the largest difference between their scores."""
    same = [(a, b) for a, b in zip(ours, theirs, strict=True) if a.text == b.text and len(a.scores) == len(b.scores)]
    return len(same), max((float((a.scores - b.scores).abs().max()) for a, b in same), default=float("nan"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("inputs", type=Path, help="a folder of FLAC files, or English text to translate into German")
    parser.add_argument("--count", type=int, default=100)
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()  # it warns of the length limit for each input
    if arguments.inputs.is_dir():
        files = sorted(arguments.inputs.rglob("*.flac"))
        sources, flags = [file for file in files if soundfile.info(file).duration < 30][: arguments.count], {}
    else:
        sources = arguments.inputs.read_text().splitlines()[: arguments.count]
        flags = {"source_lang": "en", "target_lang": "de"}
    reference = Reference(arguments.model, "translate English to German: ")
    ours = decode(Ensemble.load(arguments.model, beam=1, **flags), sources, reference.is_ctc)
    others = {
        "transformers": list(map(reference, sources)),
        "batches of one": decode(
            Ensemble.load(arguments.model, beam=1, batch_size=1, **flags), sources, reference.is_ctc
        ),
        "ensembled with itself": decode(
            Ensemble.load([arguments.model] * 2, beam=1, **flags), sources, reference.is_ctc
        ),
    }
    for name, outputs in others.items():
        print(
            "{}: {} of {count} texts equal, scores within {:.1e}".format(
                name, *agreement(ours, outputs), count=len(ours)
            )
        )


if __name__ == "__main__":
    main()
