"""The `demo` subcommand, with its built-in members and clips."""

from pathlib import Path

from ..options.subcommands import DemoArguments
from ..support.files import OutputFolder

DEMO_DATA = Path(__file__).parent.parent / "demo_data"
MEMBERS = [f"built-in/{name}.pt" for name in ("mel", "mfcc", "gammatone", "cqt", "group_delay")]
_LIMITS = (
    "They were trained on 38 minutes of Carnegie Mellon's AN4 corpus, and know only its 98 words: "
    "spelled letters, numbers, dates and a few commands. Anything else comes out as those."
)
_COMBINERS = "geometric,harmonic,max,borda,vote,weighted,log_linear,decision_template"


def demo(arguments: DemoArguments) -> None:
    """Compare five small members and their combiners on a few clips, and write the report."""
    from ..comparison.report import print_comparison
    from ..ensemble import Ensemble

    if arguments.an4 is None:
        data = DEMO_DATA / "clips"
        note = "The clips are SYNTHETIC speech, in voices that the members never heard."
    else:
        data = write_an4_manifests(arguments.an4, arguments.output / "data", arguments.force)
        note = "The clips are AN4's real speech."
    print(f"Five members, each on its own acoustic feature. {_LIMITS}\n{note}", flush=True)
    ensemble, output = Ensemble.load(MEMBERS, data), arguments.output
    comparison = ensemble.compare("dev", "test", output, combiners=_COMBINERS, note=note, force=arguments.force)
    print_comparison(comparison)
    print(f"\nReport: {output / 'report.html'}")


def write_an4_manifests(corpus: Path, folder: Path, force: bool = False) -> Path:
    """Writes manifests of AN4's dev and test sets into `folder`, and returns that."""
    from ..data.manifest import format_manifest
    from ..data.raw_corpora import read_an4

    subsets, manifests = read_an4(corpus).subsets, {}
    for name in ("dev", "test"):
        for utterance in subsets[name]:
            utterance.audio = str(corpus.resolve() / utterance.audio)
        manifests[f"{name}.tsv"] = format_manifest(subsets[name])
    OutputFolder(folder, "demo", force).write(manifests)
    return folder
