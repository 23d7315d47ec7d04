"""A shadow test: settling a challenger on the line's own images, with labels for few of them."""
