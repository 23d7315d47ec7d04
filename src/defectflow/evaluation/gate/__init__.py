"""The release decision: a pure function of models' evidence from the same test images."""

from defectflow.evaluation.gate.decision import Decision, decide
from defectflow.evaluation.gate.history import History

__all__ = ["Decision", "History", "decide"]
