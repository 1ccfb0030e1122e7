"""A lone pretrained member against transformers' own greedy search, in float32.

python examples/against_transformers.py openai/whisper-tiny.en LibriSpeech/test-clean
python examples/against_transformers.py facebook/wav2vec2-base-960h LibriSpeech/test-clean
python examples/against_transformers.py nvidia/parakeet-tdt-0.6b-v3 LibriSpeech/test-clean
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

KINDS = {
    "CTC": "MODEL_FOR_CTC_MAPPING",
    "TDT": "MODEL_FOR_TDT_MAPPING",
    "Seq2SeqLM": "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING",
    "SpeechSeq2Seq": "MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING",
}


@dataclass
class Output:
    text: str
    scores: torch.Tensor  # of each token but the last; a CTC model or a transducer has one, for the whole text


class Reference:
    """What a user of transformers would run, one input at a time."""

    def __init__(self, name: str, prefix: str = "", **generation: Any) -> None:
        config = transformers.AutoConfig.from_pretrained(name)
        self._prefix, self._generation = prefix, generation
        self._kind = kind = next(kind for kind, table in KINDS.items() if type(config) in getattr(transformers, table))
        self.scores_whole_texts, self._reads_text = kind in ("CTC", "TDT"), kind == "Seq2SeqLM"
        self._model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name, dtype=torch.float32).eval()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self._extractor = None if self._reads_text else transformers.AutoFeatureExtractor.from_pretrained(name)

    @torch.no_grad()
    def __call__(self, source: Any) -> Output:
        if self._extractor is None:
            inputs = self.tokenizer(self._prefix + source, return_tensors="pt")
        else:
            inputs = self._extractor(read_audio(str(source)).samples.numpy(), sampling_rate=16_000, return_tensors="pt")
        if self._kind == "CTC":
            return self._best_path(self._model(**inputs).logits[0].log_softmax(1))
        if self._kind == "TDT":
            return self._transduce(inputs)
        options = {"num_beams": 1, "max_new_tokens": 400, "output_scores": True, "return_dict_in_generate": True}
        output = self._model.generate(**inputs, **options | self._generation)
        ids = output.sequences[0, -len(output.scores) :]
        scores = torch.cat(output.scores).log_softmax(1).gather(1, ids[:, None])[:, 0]
        is_text = ~torch.isin(ids, torch.tensor(self.tokenizer.all_special_ids))
        return Output(" ".join(self.tokenizer.decode(ids[is_text]).split()), scores[is_text])

    def _transduce(self, inputs: Any) -> Output:
        path, blank = (
            self._model.generate(**inputs, max_new_tokens=2000).sequences[0],
            self._model.config.blank_token_id,
        )
        labels = path[path != blank][None]
        fed = torch.nn.functional.pad(labels, (1, 0), value=blank)
        loss = self._model(**inputs, decoder_input_ids=fed, labels=labels, reduction="sum").loss
        text = self.tokenizer.decode(labels[0], skip_special_tokens=True, group_tokens=False)
        return Output(" ".join(text.split()), -loss[None])

    def _best_path(self, frames: torch.Tensor) -> Output:
        config, path = self._model.config, frames.argmax(1)
        text, blank = " ".join(self.tokenizer.decode(path).split()), config.pad_token_id
        tokens = [token for token in path.unique_consecutive().tolist() if token != blank]
        spellings = [tokens]
        if (word_break := getattr(self.tokenizer, "word_delimiter_token_id", None)) is not None:
            letters = self.tokenizer(text).input_ids
            spellings = [letters, [*letters, word_break]]  # one may follow the last word
        endings = list(map(torch.tensor, spellings))
        losses = [
            torch.ctc_loss(frames[:, None].double(), ending[None], [len(frames)], [len(ending)], blank, reduction=2)
            for ending in endings
        ]
        return Output(text, (-torch.stack(losses)).logsumexp(0).float()[None])


def decode(ensemble: Ensemble, sources: Sequence[Any], scores_whole_texts: bool) -> list[Output]:
    engine, outputs = ensemble.engine, {}
    for rule, batch, found in decode_batches(engine, ensemble.system, build_dataset(engine.corpus, sources)):
        for row, (best, *_) in zip(batch.rows, found, strict=True):
            text = rule.detokenize(best.tokens)
            outputs[row] = Output(text, best.token_scores.sum()[None] if scores_whole_texts else best.token_scores[:-1])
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
    parser.add_argument("--language", help="for a multilingual Whisper")
    parser.add_argument("--only-transformers", action="store_true", help="skip the checks against ourselves")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()  # it warns of the length limit for each input
    if arguments.inputs.is_dir():
        files = sorted(arguments.inputs.rglob("*.flac"))
        sources, flags = [file for file in files if soundfile.info(file).duration < 30][: arguments.count], {}
    else:
        sources = arguments.inputs.read_text().splitlines()[: arguments.count]
        flags = {"source_lang": "en", "target_lang": "de"}
    told = {"language": arguments.language} if arguments.language else {}
    reference = Reference(arguments.model, "translate English to German: ", **told)

    def ours_with(paths: object, **more: object) -> list[Output]:
        return decode(Ensemble.load(paths, beam=1, **flags, **told, **more), sources, reference.scores_whole_texts)

    ours, others = ours_with(arguments.model), {"transformers": list(map(reference, sources))}
    if not arguments.only_transformers:
        others["batches of one"] = ours_with(arguments.model, batch_size=1)
        others["ensembled with itself"] = ours_with([arguments.model] * 2)
    for name, outputs in others.items():
        print(
            "{}: {} of {count} texts equal, scores within {:.1e}".format(
                name, *agreement(ours, outputs), count=len(ours)
            )
        )


if __name__ == "__main__":
    main()
