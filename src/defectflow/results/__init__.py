"""The JSON contract: a frozen record for what each command finds, and their conversion to and from JSON.

This package imports the standard library only, so that every layer and every quick command can use it.
"""

from defectflow.results.conversion import HIDDEN, INLINE, OPTIONAL, JsonObject, from_json, to_json

__all__ = ["HIDDEN", "INLINE", "OPTIONAL", "JsonObject", "from_json", "to_json"]
