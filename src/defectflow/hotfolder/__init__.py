"""The hot folder: each image that arrives in an inbox gets one verdict file. `loop` ties the parts together."""
