"""Messages that are wire-compatible with TensorFlow's, under a proto package of our own."""
