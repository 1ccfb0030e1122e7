"""The stacked Transformer, int8 and the CPU kernels. Members use it, and it knows nothing of them."""
