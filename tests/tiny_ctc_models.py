"""A small random model of each architecture that `AutoModelForCTC` names, and what transformers makes of it."""

from functools import partial

import soundfile
import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tiny_models import CONVOLUTIONS, LETTERS, as_vocabulary_file, ctc, pieces, randomize

__all__ = ["MODEL_TYPES", "OPTIONS", "REFUSED", "save", "transformers_greedy"]

_SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
_SUBSAMPLING = {"subsampling_conv_channels": 16, "conv_kernel_size": 5}


def _wav2vec2_bert(folder):
    model = hf.Wav2Vec2BertForCTC(hf.Wav2Vec2BertConfig(vocab_size=len(LETTERS), **_SIZES))
    model.lm_head.bias.data[:5] = torch.tensor([6, -40, -40, -40, 2])
    return model, hf.Wav2Vec2CTCTokenizer(as_vocabulary_file(folder, LETTERS)), hf.SeamlessM4TFeatureExtractor()


def _parakeet_tokenizer(scored, unknown, pad_token="<blank>", **specials):
    backend = Tokenizer(models.Unigram(scored, unknown))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    return hf.ParakeetTokenizer(tokenizer_object=backend, unk_token="<unk>", pad_token=pad_token, **specials)


def _blank_of(config):
    return getattr(config, "blank_token_id", config.pad_token_id)


def _mostly_blank(model, tokenizer, bias=6):
    model.ctc_head.bias.data[tokenizer.all_special_ids] = -40
    model.ctc_head.bias.data[_blank_of(model.config)] = bias
    return model, tokenizer


def _parakeet(folder):
    """Its blank is its last token."""
    tokenizer = _parakeet_tokenizer([("<unk>", 0.0), *pieces(folder)[1], ("<blank>", 0.0)], 0)
    size = len(tokenizer)
    config = hf.ParakeetCTCConfig(vocab_size=size, pad_token_id=size - 1, encoder_config=_SIZES | _SUBSAMPLING)
    return *_mostly_blank(hf.ParakeetForCTC(config), tokenizer), hf.ParakeetFeatureExtractor()


def _granite(folder):
    tokenizer = _parakeet_tokenizer([("<blank>", 0.0), ("<unk>", 0.0), *pieces(folder)[1]], 1)
    encoder = _SIZES | {"vocab_size": len(tokenizer), "context_size": 16, "max_position_embeddings": 16}
    config = hf.GraniteSpeech5CTCConfig(vocab_size=len(tokenizer), encoder_config=encoder)
    return *_mostly_blank(hf.GraniteSpeech5ForCTC(config), tokenizer, 2), hf.GraniteSpeech5FeatureExtractor()


def _lasr(folder):
    specials = [(symbol, 0.0) for symbol in ("<epsilon>", "<s>", "</s>", "<unk>")]
    tokenizer = hf.LasrTokenizer(vocab=[*specials, *pieces(folder)[1]], pad_token="<epsilon>", extra_ids=0)
    config = hf.LasrCTCConfig(vocab_size=len(tokenizer), encoder_config=_SIZES | _SUBSAMPLING)
    model = hf.LasrForCTC(config)
    model.ctc_head.bias.data[1] = -40
    return *_mostly_blank(model, tokenizer), hf.LasrFeatureExtractor()


def _omniasr(folder):
    """Its blank is <s>, and not its pad."""
    specials = [(symbol, 0.0) for symbol in ("<s>", "<pad>", "<unk>")]
    tokenizer = _parakeet_tokenizer([*specials, *pieces(folder)[1]], 2, pad_token="<pad>", bos_token="<s>")
    encoder = _SIZES | CONVOLUTIONS | {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    config = hf.OmniASRCTCConfig(vocab_size=len(tokenizer), audio_config=encoder)
    return *_mostly_blank(hf.OmniASRForCTC(config), tokenizer), hf.OmniASRFeatureExtractor()


MODEL_TYPES = {
    "data2vec-audio": partial(ctc, family="Data2VecAudio"),
    "granite_speech5_ctc": _granite,
    "hubert": partial(ctc, family="Hubert"),
    "lasr_ctc": _lasr,
    "omniasr_ctc": _omniasr,
    "parakeet_ctc": _parakeet,
    "sew": partial(ctc, family="SEW"),
    "sew-d": partial(ctc, family="SEWD"),
    "unispeech": partial(ctc, family="UniSpeech"),
    "unispeech-sat": partial(ctc, family="UniSpeechSat"),
    "wav2vec2": ctc,
    "wav2vec2-bert": _wav2vec2_bert,
    "wav2vec2-conformer": partial(ctc, family="Wav2Vec2Conformer"),
    "wavlm": partial(ctc, family="WavLM"),
}
REFUSED = set()
OPTIONS = {}


def save(model_type, folder):
    """Saves a seeded model in `folder`, and returns that."""
    folder.mkdir(exist_ok=True)
    torch.manual_seed(list(MODEL_TYPES).index(model_type))
    model, *rest = MODEL_TYPES[model_type](folder)
    randomize(model)
    head = model.ctc_head if hasattr(model, "ctc_head") else model.lm_head
    if head.bias.shape == (len(LETTERS),):  # trained models do not write two word breaks in a row
        head.bias.data[LETTERS.index("|")] = -1
    # As sure of each frame as a trained model, or the best path's text would be one that it all but rules out.
    head.weight.data *= 3
    head.bias.data *= 3
    for part in (model, *rest):
        part.save_pretrained(folder)
    return folder


@torch.no_grad()
def transformers_greedy(model_type, folder, audio_path):
    """The best path's text, and the log-probability of its tokens over all alignments, as a tensor of one."""
    model, tokenizer = hf.AutoModelForCTC.from_pretrained(folder).eval(), hf.AutoTokenizer.from_pretrained(folder)
    samples, rate = soundfile.read(audio_path, dtype="float32")
    inputs = hf.AutoFeatureExtractor.from_pretrained(folder)(samples, sampling_rate=rate, return_tensors="pt")
    frames = model(**inputs).logits[0].double().log_softmax(1)
    if (mask := inputs.get("attention_mask")) is not None:  # some extractors pad even a lone recording
        if model_type == "wav2vec2-bert":
            frames = frames[: mask.sum()]
        else:
            frames = frames[model._get_output_attention_mask(mask, target_length=len(frames))[0]]
    blank, path = _blank_of(model.config), frames.argmax(1)
    text = " ".join(tokenizer.decode(path, skip_special_tokens=blank != tokenizer.pad_token_id).split())
    tokens = [token for token in path.unique_consecutive().tolist() if token != blank]
    spellings = [tokens]
    if (word_break := getattr(tokenizer, "word_delimiter_token_id", None)) is not None:
        while tokens[-1:] == [word_break]:
            tokens.pop()
        spellings = [tokens, [*tokens, word_break]]  # one may follow the last word
    losses = [
        torch.nn.functional.ctc_loss(
            frames, torch.tensor(ids).long(), [len(frames)], [len(ids)], blank, reduction="sum"
        )
        for ids in spellings
    ]
    return text, (-torch.stack(losses)).logsumexp(0).float().reshape(1)
