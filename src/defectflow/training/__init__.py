"""Loading, augmentation, the training loop and export."""
