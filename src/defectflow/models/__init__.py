"""The detector: its recipe, network, assigner and loss."""
