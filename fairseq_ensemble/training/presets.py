"""`fairseq-train` flags that are known to work, by what the member reads and by its size."""

_COMMON = "--optimizer adam --lr-scheduler inverse_sqrt --label-smoothing 0.1 --no-epoch-checkpoints"
_SPEECH = f"--task ensemble_speech_to_text --valid-subset dev {_COMMON}"
_TEXT = f"--task ensemble_translation --criterion label_smoothed_cross_entropy --adam-betas (0.9,0.98) {_COMMON}"
_TINY_SIDE = "--{0}-layers 2 --{0}-embed-dim 96 --{0}-ffn-embed-dim 256 --{0}-attention-heads 4 --{0}-normalize-before"

PRESETS = {
    "speech": {
        "tiny": f"{_SPEECH} --arch asr_transformer_tiny --speed-perturb 0.9,1.0,1.1 "
        "--criterion label_smoothed_cross_entropy_with_ctc --ctc-weight 2 --lr 0.002 --warmup-updates 300 "
        "--clip-norm 5 --max-tokens 3000 --max-update 3000 --num-workers 0",
        "base": f"{_SPEECH} --arch asr_transformer --spec-augment ld --criterion label_smoothed_cross_entropy "
        "--adam-betas (0.9,0.98) --lr 0.002 --warmup-updates 10000 --clip-norm 10 --max-tokens 36000 --update-freq 8 "
        "--max-update 150000",
    },
    "text": {
        "tiny": f"{_TEXT} --arch transformer {_TINY_SIDE.format('encoder')} {_TINY_SIDE.format('decoder')} "
        "--dropout 0.1 --lr 0.004 --warmup-updates 300 --clip-norm 1 --max-tokens 1200 --max-update 5000 "
        "--num-workers 0",
        "base": f"{_TEXT} --arch transformer --share-decoder-input-output-embed --dropout 0.1 --lr 0.0007 "
        "--warmup-updates 4000 --max-tokens 4096 --update-freq 8 --max-update 100000",
    },
}


def preset_flags(reads: str, preset: str, overriding: list[str]) -> list[str]:
    """The preset's flags, less those that `overriding` has, and then those."""
    given = {word.partition("=")[0] for word in overriding if word.startswith("--")}
    if "-a" in overriding:
        given.add("--arch")
    if "--teachers" in given and "--criterion" not in given:
        overriding = ["--criterion", "ensemble_distillation", *overriding]
        given.add("--criterion")
    elif "--criterion" in given:
        given |= {"--label-smoothing", "--ctc-weight"}  # another criterion may not have them
    settings = [f"--{text}".split() for text in f" {PRESETS[reads][preset]}".split(" --")[1:]]
    if "--arch" in given:
        settings = [words for words in settings if not words[0].startswith(("--encoder-", "--decoder-", "--share-"))]
    return [*(word for words in settings if words[0] not in given for word in words), *overriding]
