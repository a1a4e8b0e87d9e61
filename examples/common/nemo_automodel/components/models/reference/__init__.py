"""What the example submissions share: sizes, layers, the transformer and its training loop."""
