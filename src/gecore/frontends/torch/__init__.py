"""The PyTorch front end: from FX graphs of ATen operators to typed graphs."""

# The key of `torch.fx.traceback.annotate` under which a node's stream is named.
STREAM_ANNOTATION = "_user_stream_label"
