"""A small random model of each speech sequence-to-sequence architecture but Whisper, and its greedy text."""

import base64
import json
from importlib.util import find_spec

import soundfile
import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import tiny_models
from tiny_models import CONVOLUTIONS, LAYERS, byte_pairs

WIDTHS = {"hidden_size": 32, "intermediate_size": 48}
ENCODER = WIDTHS | {"num_hidden_layers": 1, "num_attention_heads": 2}
DECODER = WIDTHS | {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16}
CONFORMER = ENCODER | {"subsampling_conv_channels": 4, "num_mel_bins": 16}
WAVEFORM = CONVOLUTIONS | {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
IDS = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
LANGUAGE_TOKENS = ["<|en|>", "<|de|>", "<|fr|>"]
NEMO_TOKENS = ["▁", "<|startofcontext|>", "<|startoftranscript|>", "<|emo:undefined|>", "<|pnc|>", "<|noitn|>"]
NEMO_TOKENS += ["<|notimestamp|>", "<|nodiarize|>", "<|unklang|>", *LANGUAGE_TOKENS]
EACH_ITEM = "{% for message in messages %}{% for item in message.content %}BODY{% endfor %}{% endfor %}"


def text_pieces():
    """A byte-level vocabulary less the bytes that are not printable ASCII, and its merges."""
    vocabulary, merges = byte_pairs(360)
    kept = [piece for piece in vocabulary if piece.replace("Ġ", "").isascii()]
    return kept, [pair for pair in merges if "".join(pair) in kept]


def tokenizer_with(special=(), words=(), **settings):
    pieces, merges = text_pieces()
    symbols = ["<s>", "<pad>", "</s>", "<unk>", *special, *pieces]
    backend = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(symbols)}, merges, unk_token="<unk>"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    backend.add_tokens(list(words))
    named = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    return hf.TokenizersBackend(tokenizer_object=backend, extra_special_tokens=list(special), **named, **settings)


def qwen_tokenizer(special, words=(), **settings):
    pieces, merges = text_pieces()
    symbols = ["<s>", "<pad>", "<|endoftext|>", *special, *pieces]
    vocabulary = {symbol: index for index, symbol in enumerate(symbols)}
    tokenizer = hf.Qwen2Tokenizer(vocabulary, merges, extra_special_tokens=[*symbols[:2], *special], **settings)
    tokenizer.add_tokens(list(words))
    return tokenizer


def language_model(model_type, tokenizer):
    return DECODER | IDS | {"model_type": model_type, "vocab_size": len(tokenizer), "num_key_value_heads": 1}


def canary(folder):
    tokenizer = tokenizer_with(NEMO_TOKENS)
    body = "{% if item.type == 'text' %}<|startoftranscript|><|{{ item.source_language }}|>"
    body += "<|{{ item.target_language }}|><|pnc|>{% endif %}"
    processor = hf.CanaryProcessor(hf.ParakeetFeatureExtractor(16), tokenizer, EACH_ITEM.replace("BODY", body))
    shared = IDS | {"vocab_size": len(tokenizer)}
    config = hf.CanaryConfig(
        encoder_config=CONFORMER, decoder_config=DECODER | shared, decoder_start_token_id=5, **shared
    )
    return config, processor


def cohere_asr(folder):
    tokenizer = tokenizer_with(NEMO_TOKENS)
    config = hf.CohereAsrConfig(
        encoder_config=CONFORMER, vocab_size=len(tokenizer), decoder_start_token_id=4, **DECODER, **IDS
    )
    return config, hf.CohereAsrProcessor(hf.CohereAsrFeatureExtractor(16), tokenizer)


def cohere_asr_v2(folder):
    tokenizer = tokenizer_with(NEMO_TOKENS)
    body = "{% if item.type == 'text' %}<|startoftranscript|><|{{ item.language or 'unklang' }}|>{% endif %}"
    parts = hf.CohereAsrFeatureExtractor(16), tokenizer, tokenizer_with(["▁"]), EACH_ITEM.replace("BODY", body)
    shared = IDS | {"vocab_size": len(tokenizer)}
    config = hf.CohereAsrV2Config(
        encoder_config=CONFORMER,
        decoder_config=DECODER | shared,
        alignment_head_config={"word_timestamp_layer": 0, "word_boundary_layer": 0, "vocab_size": 8, "hidden_size": 8},
        decoder_start_token_id=4,
        **shared,
    )
    return config, hf.CohereAsrV2Processor(*parts)


def moonshine(folder):
    tokenizer = tokenizer_with()
    sizes = {
        f"{side}_num_{part}": 2 for side in ("encoder", "decoder") for part in ("hidden_layers", "attention_heads")
    }
    config = hf.MoonshineConfig(vocab_size=len(tokenizer), decoder_start_token_id=0, **WIDTHS, **sizes, **IDS)
    return config, hf.Wav2Vec2Processor(hf.Wav2Vec2FeatureExtractor(return_attention_mask=True), tokenizer)


def moonshine_streaming(folder):
    tokenizer = tokenizer_with()
    encoder = ENCODER | {"num_key_value_heads": 2, "sliding_windows": [[16, 4]]}
    config = hf.MoonshineStreamingConfig(encoder_config=encoder, vocab_size=len(tokenizer), **DECODER, **IDS)
    return config, hf.MoonshineStreamingProcessor(hf.Wav2Vec2FeatureExtractor(return_attention_mask=True), tokenizer)


def seamless(config_class):
    symbols = [
        "<pad>",
        "<unk>",
        "<s>",
        "</s>",
        "▁",
        *"abcdefghijklmnopqrstuvwxyz",
        *(f"▁{letter}" for letter in "abcdef"),
    ]
    tokenizer = hf.SeamlessM4TTokenizer(
        {symbol: index for index, symbol in enumerate(symbols)},
        [("▁", letter) for letter in "abcdef"],
        additional_special_tokens=["__eng__", "__deu__", "__fra__"],
    )
    encoder = {"speech_encoder_layers": 1, "speech_encoder_attention_heads": 2, "speech_encoder_intermediate_size": 24}
    sizes = {key: size for key, size in LAYERS.items() if key != "d_model"}
    config = config_class(vocab_size=len(tokenizer), hidden_size=32, **encoder, **sizes)
    return config, hf.SeamlessM4TProcessor(hf.SeamlessM4TFeatureExtractor(), tokenizer)


def speech_encoder_decoder(folder):
    tokenizer = tokenizer_with()
    decoder = hf.BertConfig(vocab_size=len(tokenizer), tie_word_embeddings=False, **ENCODER, **IDS)
    config = hf.SpeechEncoderDecoderConfig.from_encoder_decoder_configs(
        hf.Wav2Vec2Config(**ENCODER, **WAVEFORM), decoder
    )
    config.update(IDS | {"decoder_start_token_id": 0})
    return config, tokenizer, hf.Wav2Vec2FeatureExtractor()


def speech_to_text(folder):
    model, tokenizer, extractor = tiny_models.speech_to_text(folder)
    model.config.scale_embedding = False  # which would magnify rounding errors
    return model.config, hf.Speech2TextProcessor(extractor, tokenizer)


def speecht5(folder):
    tokenizer = hf.SpeechT5Tokenizer(tiny_models.pieces(folder)[0])
    sizes = {key: size for key, size in LAYERS.items() if key != "d_model"}
    ids = {name: getattr(tokenizer, name) for name in IDS}
    config = hf.SpeechT5Config(vocab_size=len(tokenizer), hidden_size=32, **sizes, **WAVEFORM, **ids)
    return config, hf.SpeechT5Processor(hf.SpeechT5FeatureExtractor(), tokenizer)


def qwen3_asr(folder):
    audio = {"audio_token": "<|audio_pad|>", "audio_bos_token": "<|audio_start|>", "audio_eos_token": "<|audio_end|>"}
    tokenizer = qwen_tokenizer([*audio.values(), "<|assistant|>"], ["language", " English", "<asr_text>"], **audio)
    body = "{% if item.type == 'audio' %}<|audio_start|><|audio_pad|><|audio_end|><|assistant|>"
    body += "{% else %}{{ item.text }}{% endif %}"
    encoder = {"num_mel_bins": 16, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 24}
    config = hf.Qwen3ASRConfig(
        audio_config=encoder | {"d_model": 16, "output_dim": 32, "downsample_hidden_size": 4},
        text_config=language_model("qwen3", tokenizer),
        audio_token_id=tokenizer.audio_token_id,
        pad_token_id=1,
        eos_token_id=[1, 2],
    )
    return config, hf.Qwen3ASRProcessor(hf.Qwen3ASRFeatureExtractor(16), tokenizer, EACH_ITEM.replace("BODY", body))


def granite(config_class):
    template = "{% for message in messages %}USER: {{ message.content }}{% endfor %} ASSISTANT:"
    tokenizer = tokenizer_with(["<|audio|>"], chat_template=template)
    config = config_class(
        text_config=language_model("granite", tokenizer) | {"attention_multiplier": 0.25},
        encoder_config={"num_layers": 1, "hidden_dim": 32, "num_heads": 2, "context_size": 20, "max_pos_emb": 32},
        projector_config=ENCODER | {"encoder_hidden_size": 32, "cross_attention_frequency": 1},
        audio_token_index=4,
        has_lora_adapter=False,
    )
    return config, hf.GraniteSpeechProcessor(hf.GraniteSpeechFeatureExtractor(), tokenizer, chat_template=template)


def fun_asr_nano(folder):
    tokenizer = qwen_tokenizer(["<|object_ref_start|>"])
    body = "{% if item.type == 'audio' %}<|object_ref_start|>{% elif item.language == '英文' %}In English{% endif %}"
    config = hf.FunAsrNanoConfig(
        audio_config=ENCODER | {"num_hidden_layers": 2, "num_timestamp_prediction_layers": 1},
        adaptor_config=ENCODER | {"intermediate_size": 8, "projector_hidden_size": 16},
        text_config=language_model("qwen3", tokenizer),
        audio_token_id=3,
    )
    template = EACH_ITEM.replace("BODY", body) + "<s>"
    return config, hf.FunAsrNanoProcessor(hf.FunAsrNanoFeatureExtractor(), tokenizer, template)


def omniasr(folder):
    tokenizer = tokenizer_with(["<extra_id_1>", *(f"<|lang:{name}|>" for name in ("auto", "eng_latn", "deu_latn"))])
    body = "{% if item.type == 'audio' %}<extra_id_1>{% else %}<|lang:{{ item.language }}|>{% endif %}"
    convolutions = {name: list(CONVOLUTIONS[name]) for name in ("conv_kernel", "conv_stride")}
    template = EACH_ITEM.replace("BODY", body) + "<s>"
    config = hf.OmniASRConfig(
        audio_config=ENCODER | WAVEFORM, text_config=language_model("llama", tokenizer), audio_token_id=4
    )
    return config, hf.OmniASRProcessor(hf.OmniASRFeatureExtractor(), tokenizer, template, **convolutions)


def voxtral(folder):
    """Its tokenizer is one file in Mistral's format, which only `mistral_common` reads."""
    controls = "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] "
    controls += "[TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] "
    names = dict(enumerate((controls + "[/SYSTEM_PROMPT] [TOOL_CONTENT]").split()))
    names |= {24: "[AUDIO]", 25: "[BEGIN_AUDIO]", 34: "[TRANSCRIBE]"}
    special = [
        {"rank": rank, "token_str": names.get(rank, f"<SPECIAL_{rank}>"), "is_control": True} for rank in range(40)
    ]
    pieces = [bytes([byte]) for byte in range(256)]
    pieces += [piece.replace("Ġ", " ").encode() for piece in text_pieces()[0] if len(piece) > 1]
    size = len(special) + len(pieces)
    tekken = {
        "config": {
            "pattern": r" ?\p{L}+| ?[^\s\p{L}]+|\s+",
            "num_vocab_tokens": len(pieces),
            "default_vocab_size": size,
            "default_num_special_tokens": len(special),
            "version": "v7",
        },
        "vocab": [
            {"rank": rank, "token_bytes": base64.b64encode(piece).decode(), "token_str": None}
            for rank, piece in enumerate(pieces)
        ],
        "special_tokens": special,
        "audio": {
            "sampling_rate": 16_000,
            "frame_rate": 12.5,
            "audio_encoding_config": {"num_mel_bins": 16, "hop_length": 160, "window_size": 400},
            "chunk_length_s": 30.0,
        },
    }
    (folder / "tekken.json").write_text(json.dumps(tekken))
    config = hf.VoxtralConfig(
        audio_config=ENCODER | {"intermediate_size": 128, "num_mel_bins": 16},
        text_config=DECODER | {"model_type": "llama", "vocab_size": size, "pad_token_id": 11},
        audio_token_id=24,
    )
    return config, hf.WhisperFeatureExtractor(16)


# Each gives a config, and then the parts to save beside the model. Those with none are refused by their config alone.
MODEL_TYPES = {
    "canary": canary,
    "cohere_asr": cohere_asr,
    "cohere_asr_v2": cohere_asr_v2,
    "dia": None,
    "fun_asr_nano": fun_asr_nano,
    "granite_speech": lambda folder: granite(hf.GraniteSpeechConfig),
    "granite_speech_plus": lambda folder: granite(hf.GraniteSpeechPlusConfig),
    "kyutai_speech_to_text": None,
    "moonshine": moonshine,
    "moonshine_streaming": moonshine_streaming,
    "omniasr": omniasr,
    "pop2piano": None,
    "qwen3_asr": qwen3_asr,
    "seamless_m4t": lambda folder: seamless(hf.SeamlessM4TConfig),
    "seamless_m4t_v2": lambda folder: seamless(hf.SeamlessM4Tv2Config),
    "speech-encoder-decoder": speech_encoder_decoder,
    "speech_to_text": speech_to_text,
    "speecht5": speecht5,
    "vibevoice": None,
    "vibevoice_asr": None,
    "voxtral": voxtral,
    "voxtral_realtime": None,
}
# Where seed 0 gives much the same text for every recording.
SEEDS = {
    "canary": 4,
    "cohere_asr": 1,
    "fun_asr_nano": 2,
    "omniasr": 1,
    "seamless_m4t": 2,
    "seamless_m4t_v2": 8,
    "speecht5": 2,
    "voxtral": 1,
}
REFUSED = {model_type for model_type, recipe in MODEL_TYPES.items() if recipe is None}
if find_spec("mistral_common") is None:
    REFUSED.add("voxtral")
OPTIONS = {model_type: {} for model_type in MODEL_TYPES}
OPTIONS |= {name: {"language": "en"} for name in ("canary", "cohere_asr", "seamless_m4t", "seamless_m4t_v2")}


def save(model_type, folder):
    """Freshly initialised models write one token for ever, so their matrices are made large and untied."""
    folder.mkdir()
    if MODEL_TYPES[model_type] is None:
        (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
        return folder
    torch.manual_seed(SEEDS.get(model_type, 0))
    config, *parts = MODEL_TYPES[model_type](folder)
    is_seamless = model_type.startswith("seamless")
    config.tie_word_embeddings = False
    model = hf.AutoModelForSpeechSeq2Seq.from_config(config)
    tokenizer = getattr(parts[0], "tokenizer", parts[0])
    with torch.no_grad():
        for key, weight in model.named_parameters():
            if weight.dim() > 1 and "position" not in key:
                weight.normal_(std=1.5 / weight[0].numel() ** 0.5)
        if not config.is_encoder_decoder:  # or the long prompt would drown the last token
            model.get_input_embeddings().weight.mul_(5)
        head = model.get_output_embeddings().weight.mul_(2)
        # As trained ones do, it writes neither control tokens nor stray bytes.
        unwritten = (
            [*range(40 + 33), *range(40 + 127, 40 + 256)] if model_type == "voxtral" else tokenizer.all_special_ids
        )
        head[unwritten] = 0
        if model_type == "qwen3_asr":
            teach_opening(
                model, tokenizer.convert_tokens_to_ids(["<|assistant|>", "language", " English", "<asr_text>"])
            )
    if is_seamless:
        codes = {code: tokenizer.convert_tokens_to_ids(f"__{code}__") for code in ("eng", "deu", "fra")}
        model.generation_config.update(
            text_decoder_lang_to_code_id=codes, _from_model_config=False, allow_custom_entries=True
        )
    for part in (model, *parts):
        part.save_pretrained(folder)
    if is_seamless:  # as the published ones name it
        config.architectures = [type(model).__name__.replace("ForSpeechToText", "Model")]
        config.save_pretrained(folder)
    return folder


def teach_opening(model, tokens):
    """Makes each of these tokens follow the one before, through features that nothing else writes."""
    embeddings, head, count = model.get_input_embeddings().weight, model.lm_head.weight, len(tokens) - 1
    embeddings[:, :count] = head[:, :count] = head[tokens] = 0
    for layer in model.model.language_model.layers:
        layer.self_attn.o_proj.weight[:count] = layer.mlp.down_proj.weight[:count] = 0
    for feature in range(count):
        embeddings[tokens[feature], feature] = head[tokens[feature + 1], feature] = 20


def transformers_inputs(model_type, processor, samples, language=None):
    """What each architecture's documentation passes to `generate`."""
    language = language or OPTIONS[model_type].get("language")
    if model_type == "canary":
        return processor.apply_transcription_request(samples, source_language=language)
    if model_type == "voxtral":
        return processor.apply_transcription_request(samples, "voxtral", language, 16_000, "wav")
    if model_type in ("cohere_asr_v2", "fun_asr_nano", "omniasr", "qwen3_asr"):
        return processor.apply_transcription_request(samples, language=language, return_tensors="pt")
    if model_type.startswith("granite"):
        chat = [{"role": "user", "content": "<|audio|>can you transcribe the speech into a written format?"}]
        text = processor.tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        return processor(text, samples, return_tensors="pt")
    if model_type == "speech-encoder-decoder":
        return processor(samples, sampling_rate=16_000, return_tensors="pt")
    settings = {"language": language} if model_type == "cohere_asr" else {}
    inputs = processor(audio=samples, sampling_rate=16_000, return_tensors="pt", **settings)
    return {**inputs, "tgt_lang": "eng"} if model_type.startswith("seamless") else inputs


@torch.no_grad()
def transformers_greedy(model_type, folder, audio_path, max_new_tokens):
    """The transcript that `generate` writes, and the log-probability of each of its tokens but the end."""
    model = hf.AutoModelForSpeechSeq2Seq.from_pretrained(folder, dtype=torch.float32).eval()
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    reader = hf.AutoFeatureExtractor if model_type == "speech-encoder-decoder" else hf.AutoProcessor
    samples, rate = soundfile.read(audio_path, dtype="float32")
    assert rate == 16_000
    inputs = transformers_inputs(model_type, reader.from_pretrained(folder), samples)
    opening = 3 if model_type == "qwen3_asr" else 0  # language English<asr_text>
    greedy = {"num_beams": 1, "do_sample": False, "output_scores": True, "return_dict_in_generate": True}
    output = model.generate(**inputs, **greedy, max_new_tokens=opening + max_new_tokens)
    ids = output.sequences[0, -len(output.scores) :]
    assert not opening or tokenizer.decode(ids[:opening]) == "language English<asr_text>"
    scores = torch.cat(output.scores).log_softmax(1).gather(1, ids[:, None])[:, 0]
    is_text = ~torch.isin(ids, torch.tensor(tokenizer.all_special_ids))
    is_text[:opening] = False
    return " ".join(tokenizer.decode(ids[is_text].tolist()).split()), scores[is_text]
