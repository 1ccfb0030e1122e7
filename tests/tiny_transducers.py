"""A small random model of each transducer architecture, and what transformers makes of it."""

import torch
import transformers as hf
from tokenizers import SentencePieceBPETokenizer
from transformers.loss.loss_rnnt import ParakeetForRNNTLoss
from transformers.loss.loss_tdt import tdt_loss

from fairseq_ensemble.data.audio_files import read_audio

from helpers import clip_rows
from tiny_models import TEXTS

ENCODER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}
ENCODER |= {"subsampling_conv_channels": 4, "scale_input": False}
# The names of its config, model, processor and feature extractor.
MODEL_TYPES = {
    "parakeet_tdt": ("ParakeetTDTConfig", "ParakeetForTDT", "Parakeet", "Parakeet"),
    "parakeet_rnnt": ("ParakeetRNNTConfig", "ParakeetForRNNT", "Parakeet", "Parakeet"),
    "nemotron_asr_streaming": (
        "NemotronAsrStreamingConfig",
        "NemotronAsrStreamingForRNNT",
        "NemotronAsrStreaming",
        "NemotronAsrStreaming",
    ),
    "nemotron3_5_asr": ("Nemotron3_5AsrConfig", "Nemotron3_5AsrForRNNT", "Nemotron3_5Asr", "NemotronAsrStreaming"),
}
BLANK_SHARES = dict(zip(MODEL_TYPES, (0.35, 0.7, 0.3, 0.05), strict=True))
REFUSED, OPTIONS = set(), {}


def save(model_type, folder):
    config_name, model_name, processor_name, extractor_name = MODEL_TYPES[model_type]
    torch.manual_seed(list(MODEL_TYPES).index(model_type))
    pieces = SentencePieceBPETokenizer()
    pieces.train_from_iterator(TEXTS, 90, min_frequency=1, special_tokens=["<unk>", "<pad>"], show_progress=False)
    tokenizer = hf.ParakeetTokenizer(tokenizer_object=pieces._tokenizer, unk_token="<unk>", pad_token="<pad>")
    tokenizer.add_special_tokens({"extra_special_tokens": ["<blank>"]})
    blank = len(tokenizer) - 1
    sizes = {"prompt_intermediate_size": 16} if model_type == "nemotron3_5_asr" else {}
    config = getattr(hf, config_name)(
        vocab_size=blank + 1,
        blank_token_id=blank,
        pad_token_id=1,
        decoder_hidden_size=16,
        encoder_config=ENCODER,
        **sizes,
    )
    model = getattr(hf, model_name)(config)
    model.generation_config = hf.GenerationConfig(
        decoder_start_token_id=blank,
        pad_token_id=1,
        suppress_tokens=list(range(blank + 1, model.joint.head.out_features)) or None,
    )
    extractor = getattr(hf, f"{extractor_name}FeatureExtractor")(feature_size=80)
    settings = {"decoder_type": model_type.rpartition("_")[2]} if processor_name == "Parakeet" else {}
    processor = getattr(hf, f"{processor_name}Processor")(extractor, tokenizer, **settings)
    with torch.no_grad():
        for weight in (weight for weight in model.eval().parameters() if weight.dim() > 1):
            weight.normal_(std=1.5 / weight[0].numel() ** 0.5)
        model.decoder.embedding.weight.normal_(std=2)
        model.decoder.decoder_projector.weight *= 5
        head = model.joint.head
        head.weight[blank:] *= 0.1
        head.bias[:2] = -30
        head.bias[blank + 1 : blank + 2] = -2  # transformers lets a TDT stay at one frame for ever
        # As trained ones, it mostly writes blanks.
        inputs = processor(
            read_audio(str(clip_rows()[0][1])).samples.numpy(), sampling_rate=16_000, return_tensors="pt"
        )
        frames = model.get_audio_features(**inputs).pooler_output
        logits = model.joint(model.decoder(torch.arange(blank).repeat(3, 1).T)[:, -1:], frames).flatten(0, 1)
        head.bias[blank] += (logits[:, :blank].amax(1) - logits[:, blank]).quantile(BLANK_SHARES[model_type])
    for part in (model, processor):
        part.save_pretrained(folder)
    return folder


def open_with_transformers(model_type, folder, audio, **settings):
    processor = hf.AutoProcessor.from_pretrained(folder)
    inputs = processor(read_audio(str(audio)).samples.numpy(), sampling_rate=16_000, return_tensors="pt", **settings)
    return getattr(hf, MODEL_TYPES[model_type][1]).from_pretrained(folder).eval(), processor, inputs


@torch.no_grad()
def log_prob(model, inputs, ids):
    """Of a whole text, by transformers' own loss."""
    labels = torch.tensor([ids], dtype=torch.long)
    fed = torch.nn.functional.pad(labels, (1, 0), value=model.config.blank_token_id)
    # Nemotron's `forward` scores one cell, and not the lattice. TDT's gives its loss ids that torch 2.7 cannot gather.
    encoded = model.get_audio_features(**inputs)
    frames, blank = encoded.attention_mask.sum(1), model.config.blank_token_id
    logits = model.joint(model.decoder(fed)[:, None], encoded.pooler_output[:, : int(frames), None])
    rest, size = (labels, frames, torch.tensor([len(ids)]), blank), model.config.vocab_size
    if hasattr(model.config, "durations"):
        return -tdt_loss(logits[..., :size], logits[..., size:], *rest, model.config.durations, reduction="none")
    return -ParakeetForRNNTLoss(logits, *rest, reduction="none")


def transformers_greedy(model_type, folder, audio, **settings):
    model, processor, inputs = open_with_transformers(model_type, folder, audio, **settings)
    path = model.generate(**inputs, max_new_tokens=999).sequences[0]
    text = " ".join(processor.decode(path, skip_special_tokens=True).split())
    return text, log_prob(model, inputs, path[path != model.config.blank_token_id].tolist())
