"""The default detector and its loss. `build` assembles a recipe's network, also from the components in `papers`."""
