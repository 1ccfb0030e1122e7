"""Small random models of each pretrained kind, saved as folders. Nothing here needs a network."""

import json
import string
from argparse import Namespace
from functools import cache

import safetensors.torch
import sentencepiece
import torch
import transformers as hf
from tokenizers import ByteLevelBPETokenizer

from helpers import clip_rows

TEXTS = [text.capitalize() + "." for subset in ("dev", "test") for *_, text in clip_rows(subset)]
TEXTS += ["Mr. Brown's well-known café, in 1843, said: 'no!'", string.ascii_letters]
LETTERS = ["<pad>", "<s>", "</s>", "<unk>", "|", *string.ascii_uppercase, "'"]
LAYERS = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 24, "decoder_ffn_dim": 24}
LAYERS |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
CONVOLUTIONS = {"conv_dim": (8, 8, 8), "conv_kernel": (10, 8, 8), "conv_stride": (10, 8, 8)}


@cache
def byte_pairs(size):
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(TEXTS, size, min_frequency=1, show_progress=False)
    model = json.loads(trained.to_str())["model"]
    return model["vocab"], [tuple(pair) for pair in model["merges"]]


def pieces(folder, size=90):
    """A SentencePiece model's file, and its pieces less its own special ones."""
    prefix = folder / "pieces"
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS), model_prefix=prefix, vocab_size=size, character_coverage=1, minloglevel=2
    )
    model = sentencepiece.SentencePieceProcessor(model_file=f"{prefix}.model")
    return f"{prefix}.model", [(model.id_to_piece(index), model.get_score(index)) for index in range(3, len(model))]


def as_vocabulary_file(folder, symbols):
    (folder / "vocab.json").write_text(json.dumps({symbol: index for index, symbol in enumerate(symbols)}))
    return str(folder / "vocab.json")


def whisper(folder, multilingual=False, **sizes):
    vocabulary, merges = byte_pairs(380 if multilingual else 340)
    end = len(vocabulary)
    tokenizer = hf.WhisperTokenizer(vocab=vocabulary | {"<|endoftext|>": end}, merges=merges)
    names = ["startoftranscript", "en", "zh", "de", "translate", "transcribe", "startofprev", "notimestamps"]
    tokenizer.add_special_tokens({"extra_special_tokens": [f"<|{name}|>" for name in names]})
    ids = dict(zip(names, range(end + 1, end + 99), strict=False))
    special = {"decoder_start_token_id": end + 1, "eos_token_id": end, "pad_token_id": end, "bos_token_id": end}
    config = hf.WhisperConfig(
        vocab_size=len(tokenizer), max_source_positions=400, tie_word_embeddings=False, **special, **LAYERS | sizes
    )
    model = hf.WhisperForConditionalGeneration(config)
    model.generation_config = hf.GenerationConfig(
        **special,
        suppress_tokens=[*range(94, 256), *ids.values()],  # control characters and parts of others
        begin_suppress_tokens=[end],
        is_multilingual=multilingual,
        no_timestamps_token_id=ids["notimestamps"],
    )
    if multilingual:
        model.generation_config.lang_to_id = {f"<|{code}|>": ids[code] for code in ("en", "zh", "de")}
        model.generation_config.task_to_id = {task: ids[task] for task in ("translate", "transcribe")}
    return model, tokenizer, hf.WhisperFeatureExtractor(chunk_length=8)


def speech_to_text(folder):
    file, scored = pieces(folder)
    symbols = ["<s>", "<pad>", "</s>", "<unk>", *dict(scored)]
    config = hf.Speech2TextConfig(vocab_size=len(symbols), conv_channels=16, **LAYERS)
    tokenizer = hf.Speech2TextTokenizer(as_vocabulary_file(folder, symbols), file)
    return hf.Speech2TextForConditionalGeneration(config), tokenizer, hf.Speech2TextFeatureExtractor()


def ctc(folder, family="Wav2Vec2", **settings):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24} | settings
    config = getattr(hf, f"{family}Config")(
        vocab_size=len(LETTERS), num_conv_pos_embeddings=4, num_conv_pos_embedding_groups=2, **sizes, **CONVOLUTIONS
    )
    tokenizer = hf.Wav2Vec2CTCTokenizer(as_vocabulary_file(folder, LETTERS))
    model = getattr(hf, f"{family}ForCTC")(config)
    model.lm_head.bias.data[:5] = torch.tensor([6, -40, -40, -40, 2])  # as trained ones, mostly blank
    return model, tokenizer, hf.Wav2Vec2FeatureExtractor()


def mms(folder):
    """It is stored in English. The vocabularies differ in size, and in where their special tokens are."""
    letters = {
        "eng": [*LETTERS[:5], *string.ascii_lowercase],
        "deu": [*LETTERS[:5], *string.ascii_lowercase, *"äöüß"],
        "cmn-script_simplified": [*"一二三四五六", *reversed(LETTERS[:5])],
    }
    vocabularies = {name: {symbol: index for index, symbol in enumerate(symbols)} for name, symbols in letters.items()}
    for name, vocabulary in reversed(vocabularies.items()):
        model, _, extractor = ctc(folder, do_stable_layer_norm=True, adapter_attn_dim=4)
        model.lm_head = torch.nn.Linear(16, len(vocabulary))
        model.config.vocab_size = len(vocabulary)
        model.lm_head.bias.data[[vocabulary[symbol] for symbol in LETTERS[:5]]] = torch.tensor([2.0, -40, -40, -40, 0])
        safetensors.torch.save_file(randomize(model)._get_adapters(), folder / f"adapter.{name}.safetensors")
    (folder / "vocab.json").write_text(json.dumps(vocabularies))
    return model, hf.Wav2Vec2CTCTokenizer(folder / "vocab.json", target_lang="eng"), extractor


def t5(folder, size=90):
    tokenizer = hf.T5Tokenizer([("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *pieces(folder, size)[1]], extra_ids=0)
    tasks = {"translation_en_to_de": {"prefix": "to German: "}}
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 2, "num_heads": 2}
    config = hf.T5Config(vocab_size=len(tokenizer), decoder_start_token_id=0, task_specific_params=tasks, **sizes)
    return hf.T5ForConditionalGeneration(config), tokenizer


def marian(folder):
    file, scored = pieces(folder)
    symbols = ["</s>", "<unk>", ">>deu<<", ">>fra<<", *dict(scored), "<pad>"]
    pad = len(symbols) - 1
    config = hf.MarianConfig(vocab_size=len(symbols), pad_token_id=pad, decoder_start_token_id=pad, **LAYERS)
    return hf.MarianMTModel(config), hf.MarianTokenizer(file, file, as_vocabulary_file(folder, symbols))


def marian_with_two_vocabularies(folder):
    """The target's is the larger, and has text at the id of the source's <pad>."""
    files = []
    for side, size in (("source", 70), ("target", 110)):
        (folder / side).mkdir()
        file, scored = pieces(folder / side, size)
        files += [(file, as_vocabulary_file(folder / side, ["</s>", "<unk>", *dict(scored), "<pad>"]))]
    (source, source_vocabulary), (target, target_vocabulary) = files
    tokenizer = hf.MarianTokenizer(source, target, source_vocabulary, target_vocabulary, separate_vocabs=True)
    sizes = {"vocab_size": 70, "decoder_vocab_size": 110, "share_encoder_decoder_embeddings": False}
    config = hf.MarianConfig(pad_token_id=69, decoder_start_token_id=109, tie_word_embeddings=False, **sizes, **LAYERS)
    return hf.MarianMTModel(config), tokenizer


def bart(folder):
    vocabulary, merges = byte_pairs(340)
    symbols = ["<s>", "<pad>", "</s>", "<unk>", *vocabulary, "<mask>"]
    model = hf.BartForConditionalGeneration(hf.BartConfig(vocab_size=len(symbols), **LAYERS))
    model.generation_config.forced_bos_token_id = 0
    return model, hf.BartTokenizer({symbol: index for index, symbol in enumerate(symbols)}, merges)


def mbart(folder):
    specials = [(symbol, 0.0) for symbol in ("<s>", "<pad>", "</s>", "<unk>")]
    tokenizer = hf.MBart50Tokenizer([*specials, *pieces(folder)[1]])
    config = hf.MBartConfig(vocab_size=len(tokenizer), decoder_start_token_id=2, **LAYERS)
    model = hf.MBartForConditionalGeneration(config)
    model.final_logits_bias[0, tokenizer.all_special_ids] = -20
    return model, tokenizer


def gpt2(folder):
    """Its text tokens are the English Whisper's, as with the real ones."""
    vocabulary, merges = byte_pairs(340)
    end = len(vocabulary)
    config = hf.GPT2Config(vocab_size=end + 1, n_embd=16, n_layer=2, n_head=2, bos_token_id=end, eos_token_id=end)
    return hf.GPT2LMHeadModel(config), hf.GPT2Tokenizer(vocabulary | {"<|endoftext|>": end}, merges)


RECIPES = {
    "whisper": whisper,
    "whisper-twin": whisper,
    "whisper-multilingual": lambda folder: whisper(folder, multilingual=True),
    "speech2text": speech_to_text,
    "wav2vec2": ctc,
    "hubert": lambda folder: ctc(folder, "Hubert"),
    "wavlm": lambda folder: ctc(folder, "WavLM"),
    "t5": t5,
    "t5-twin": t5,
    "t5-other-pieces": lambda folder: t5(folder, 110),
    "marian": marian,
    "bart": bart,
    "mbart": mbart,
    "gpt2": gpt2,
    "whisper-wide": lambda folder: whisper(folder, d_model=128),
    "wav2vec2-pre-norm": lambda folder: ctc(
        folder, do_stable_layer_norm=True, feat_extract_norm="layer", conv_bias=True
    ),
    "mms": mms,
    "marian-two-vocabularies": marian_with_two_vocabularies,
}


@torch.no_grad()
def randomize(model):
    """Freshly initialised models write one token for ever, so their matrices are made large and untied."""
    for key, weight in model.named_parameters():
        if weight.dim() > 1 and "position" not in key:
            weight.normal_(std=(3 if "head" in key or "proj_out" in key else 1.5) / weight[0].numel() ** 0.5)
    return model


def save(name, folder):
    folder.mkdir()
    torch.manual_seed(list(RECIPES).index(name))
    model, *rest = RECIPES[name](folder)
    for part in (randomize(model), *rest):
        part.save_pretrained(folder)
    return folder


def fairseq_wav2vec(**settings):
    """The settings of a small wav2vec 2.0, as fine-tuned models store them."""
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf

    small = Namespace(
        task="audio_pretraining",
        arch="wav2vec2",
        data="none",
        criterion="wav2vec",
        conv_feature_layers="[(8, 10, 10), (8, 8, 8), (8, 8, 8)]",
        encoder_layers=1,
        encoder_embed_dim=16,
        encoder_ffn_embed_dim=24,
        encoder_attention_heads=2,
        conv_pos=4,
        conv_pos_groups=2,
        **settings,
    )
    return convert_namespace_to_omegaconf(small)
