"""What a search gains, against one training that is given the same time in all.

Usage: python -m benchmarks.search_efficiency DATASET NEW_FOLDER MINUTES [SETTING=VALUE ...]

The search and its winner's training get MINUTES each. The single training gets as long as the two really took.
"""

import sys
from pathlib import Path

from benchmarks.commands import defectflow, run


def main() -> None:
    dataset, work = (Path(argument).resolve() for argument in sys.argv[1:3])
    minutes = float(sys.argv[3])
    settings = sys.argv[4:]
    for name in ("searched", "single"):
        defectflow(Path(), "init", work / name, "--data", dataset)
    search = ("search.trials=100", f"search.minutes={minutes}", "search.share=0.2")
    searched = run(work / "searched", *settings, *search, f"train.minutes={minutes}")
    spent = (searched["seconds"]["search"] + searched["seconds"]["train"]) / 60
    single = run(work / "single", *settings, f"train.minutes={spent:.2f}")
    print(f"Test mAP50 after {spent:.1f} minutes: {searched['test']['map50']:.3f} with a search, ", end="")
    print(f"{single['test']['map50']:.3f} without.")


if __name__ == "__main__":
    main()
