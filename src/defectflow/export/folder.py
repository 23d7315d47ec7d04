"""The model folder, which needs neither torch nor Defectflow."""

import shutil
from importlib.metadata import version
from pathlib import Path

from defectflow import runtime
from defectflow.data.learned import Learned
from defectflow.files import staged
from defectflow.runtime import Card
from defectflow.runtime.card import ANOMALY_FILE, NETWORK_FILE
from defectflow.runtime.loader import RUNTIME_PACKAGE as RUNTIME_PACKAGE

_REQUIREMENTS = ("numpy", "onnxruntime", "opencv-python-headless", "simplejpeg")
_PREDICT_SCRIPT = f'''"""Usage: python predict.py IMAGE_OR_FOLDER...   Prints a line of JSON for each image."""

from pathlib import Path

from {RUNTIME_PACKAGE}.script import main

raise SystemExit(main(Path(__file__).parent))
'''


def write_model(
    graph: bytes, card: Card, folder: Path, learned: Learned | None = None, beside: bytes | None = None
) -> None:
    """Write a model folder: the network, the one `beside` it if there is one, the card, and a copy of the runtime."""
    with staged(folder) as draft:
        source = Path(runtime.__file__).parent
        shutil.copytree(source, draft / RUNTIME_PACKAGE, ignore=shutil.ignore_patterns("__pycache__"))
        (draft / NETWORK_FILE).write_bytes(graph)
        if beside:
            (draft / ANOMALY_FILE).write_bytes(beside)
        if learned:
            learned.save(draft)
        (draft / "predict.py").write_text(_PREDICT_SCRIPT)
        (draft / "requirements.txt").write_text("".join(f"{name}=={version(name)}\n" for name in _REQUIREMENTS))
        card.save(draft)
