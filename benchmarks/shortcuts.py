"""What int8 and --padding-stride cost each built-in member, on dev data.

    python benchmarks/shortcuts.py CORPORA runs/shortcuts

CORPORA is as for english.py. The Whispers are slow, so they take only some of each set. A stopped run resumes.
"""

import argparse
from pathlib import Path

from fairseq_ensemble.analysis import count_errors
from fairseq_ensemble.analysis.normalizers import build_normalizer
from fairseq_ensemble.engine.ensemble_file import read_ensemble_file
from fairseq_ensemble.support.files import file_stem

from english_sets import english_normalizer, english_sets, language_sets
from measuring import print_row
from systems import GRANITE, PARAKEET, texts_of

SMALL, TURBO = (read_ensemble_file(name)["members"][0] for name in ("english", "multilingual"))
MEMBERS = {"parakeet": (PARAKEET, 1), "granite": (GRANITE, 1), "small": (SMALL, 4), "turbo": (TURBO, 20)}  # one in
SETTINGS = {"float32": {}, "int8": {"precision": "int8"}, "stride": {"precision": "int8", "padding_stride": 8}}


def print_member(name: str, corpora: Path, run: Path) -> None:
    """Each cell gives the errors, and in brackets the words that differ from float32's."""
    (member, every), english = MEMBERS[name], english_sets(corpora, run, "dev")
    sets = {data: english[data][::every] for data in ("Interviews", "Accents", "White noise, 5 dB")}
    if member == TURBO:  # the shortest interview would take it too long
        sets = {"Meetings": english["Meetings"]} | dict(list(sets.items())[1:])
    if is_whisper := member in (SMALL, TURBO):
        sets["Other languages"] = [row for rows in language_sets(corpora, "dev").values() for row in rows][::every]
    for data, rows in sets.items():
        normalize = build_normalizer("basic") if data == "Other languages" else english_normalizer()
        truth, found = [normalize(row.text) for row in rows], []
        for setting, flags in list(SETTINGS.items())[: 3 if is_whisper else 2]:
            saved = run / "shortcuts" / file_stem(f"{name} {data} {setting}.json")
            options = {"beam": 1} | ({"padding_stride": 1} if is_whisper else {}) | flags
            found.append(list(map(normalize, texts_of("ours", member, [row.audio for row in rows], saved, **options))))
        counts = [[count_errors(against, texts).errors.sum() for against in (truth, found[0])] for texts in found]
        cells = [counts[0][0], *(f"{errors} ({changed})" for errors, changed in counts[1:]), ""][:3]
        print_row(name, data, sum(len(text.split()) for text in truth), *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("run", type=Path, help="the folder to work in")
    parser.add_argument("--members", nargs="+", choices=MEMBERS, default=list(MEMBERS))
    arguments = parser.parse_args()
    print_row("Member", "Data", "Words", "float32", "int8", "With --padding-stride 8", header=True)
    for chosen in arguments.members:
        print_member(chosen, arguments.corpora, arguments.run)
