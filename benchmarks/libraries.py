"""Our CPU kernels beside the libraries, at the members' real shapes.

    pip install onnx onnxruntime torchao
    python benchmarks/libraries.py

Each cell is a library's speed as a share of ours, from float32 rows to float32 rows. Every call has other weights than
the last, since a model's do not fit in the cache.
"""

import os
from collections.abc import Callable
from functools import partial
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from fairseq_ensemble.runtime import operations
from fairseq_ensemble.runtime.int8 import Int8Linear
from fairseq_ensemble.runtime.kv_cache import KVCache, PackedKVCache

from measuring import best_seconds, describe_processor, print_row

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Members, rows, inputs and outputs.
PRODUCTS = {
    "Five small decoders, beam 5": (5, 5, 256, 2048),
    "The same, batch 16": (5, 80, 256, 2048),
    "The same, attention's output": (5, 80, 256, 256),
    "Five small encoders, 7 s": (5, 175, 256, 2048),
    "whisper-small's decoder, beam 5": (1, 5, 768, 3072),
    "Parakeet's joint network": (1, 12, 640, 8198),
    "A Conformer, 3 s": (1, 38, 1024, 4096),
    "A Conformer, 40 s": (1, 500, 1024, 4096),
    "The same, contracting": (1, 500, 4096, 1024),
}
# Members, sentences, heads, queries and keys.
ATTENTIONS = {
    "Five small decoders, beam 5": (5, 1, 4, 5, 175),
    "whisper-small's decoder, beam 5": (1, 4, 12, 5, 1500),
}
HEAD_WIDTH, COLD_WEIGHTS, MOST_OPERATIONS, SECONDS = 64, 2**26, 2e10, 0.6

Product = Callable[[Tensor], Tensor]


def our_int8(weight: Tensor) -> Product:
    each = [Int8Linear.of(matrix, None) for matrix in weight]
    return Int8Linear(torch.cat([one.values for one in each]), torch.cat([one.terms for one in each]), weight.size(2))


def by_member(build: Callable[[Tensor], Product]) -> Callable[[Tensor], Product]:
    def build_all(weight: Tensor) -> Product:
        products = list(map(build, weight))
        return lambda x: products[0](x[0]) if len(x) == 1 else torch.stack([f(x[at]) for at, f in enumerate(products)])

    return build_all


def onednn_int8(matrix: Tensor) -> Product:
    """With a scale for each row, as ours has, so that a row's result does not depend on its batch."""
    linear, onednn = Int8Linear.of(matrix, None), torch.ops.onednn
    packed, scales = onednn.qlinear_prepack(linear.values[0], None), linear.terms[0, 0]
    zeros = torch.zeros(len(matrix), dtype=torch.long)

    def product(x: Tensor) -> Tensor:
        steps = x.abs().amax(1, keepdim=True) / 127
        codes = (x / steps).add_(128.5).to(torch.uint8)
        dots = onednn.qlinear_pointwise(codes, 1, 128, packed, scales, zeros, None, 1, 0, x.dtype, "none", [], "")
        return dots.mul_(steps)

    return product


def onednn_float(dtype: torch.dtype, matrix: Tensor) -> Product:
    if dtype == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        raise NotImplementedError
    packed = torch.ops.mkldnn._reorder_linear_weight(matrix.to(dtype), None)
    return lambda x: torch.ops.mkldnn._linear_pointwise(x.to(dtype), packed, None, "none", [], "").float()


def in_torchao(matrix: Tensor) -> Product:
    from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

    layer = torch.nn.Linear(*matrix.T.shape, bias=False)
    quantize_(layer, Int8DynamicActivationInt8WeightConfig())
    return layer


def in_onnx_runtime(matrix: Tensor) -> Product:
    """It has one scale for all the rows, which is cheaper and coarser."""
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    linear, options = Int8Linear.of(matrix, None), onnxruntime.SessionOptions()
    stored = {"weight": linear.values[0].T, "scales": linear.terms[0, 0]}
    node = helper.make_node("DynamicQuantizeMatMul", ["x", *stored], ["y"], domain="com.microsoft")
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy")
    graph = helper.make_graph(
        [node], "product", *ends, [numpy_helper.from_array(stored[key].numpy(), key) for key in stored]
    )
    sets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    options.use_per_session_threads = False
    session = onnxruntime.InferenceSession(
        helper.make_model(graph, opset_imports=sets, ir_version=9).SerializeToString(), options
    )
    return lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0])


INT8 = {
    "oneDNN, int8": by_member(onednn_int8),
    "oneDNN, bfloat16": by_member(partial(onednn_float, torch.bfloat16)),
    "torchao": by_member(in_torchao),
    "ONNX Runtime": by_member(in_onnx_runtime),
}
FLOAT32 = {
    "MKL": lambda weight: partial(operations._torch_linear, weight, None),
    "oneDNN": by_member(partial(onednn_float, torch.float32)),
}


def product_seconds(build: Callable[[Tensor], Product], members: int, rows: int, inputs: int, outputs: int) -> float:
    size, x = members * inputs * outputs, torch.randn(members, rows, inputs)
    copies = max(1, min(COLD_WEIGHTS // size, int(MOST_OPERATIONS / (2 * rows * size)), 32))
    weight = torch.randn(members, outputs, inputs)
    try:
        products = [build(weight.clone()) for _ in range(copies)]
    except NotImplementedError:
        return np.nan
    if (first := best_seconds(lambda: products[0](x), SECONDS / 10)) > SECONDS:
        return first
    return best_seconds(lambda: [product(x).shape for product in products], SECONDS) / copies


def int8_rate() -> float:
    """The most int8 operations a second that this processor is seen to do."""
    shape = (1, 2000, 1024, 4096)
    product_seconds(our_int8, 1, 64, 64, 64)  # loads the kernels
    return 2 * np.prod(shape) / min(product_seconds(build, *shape) for build in (our_int8, INT8["oneDNN, int8"]))


def shares(ours: float, others: list[float]) -> list[str]:
    return ["none" if np.isnan(seconds) else f"{ours / seconds:.2f}" for seconds in others]


def print_products(title: str, ours: Callable[[Tensor], Product], libraries: dict, most_rows: float = np.inf) -> None:
    print_row(title, "Ours, G operations a second", *libraries, header=True)
    product_seconds(ours, 1, 5, 256, 256)  # loads the kernels
    for name, shape in (entry for entry in PRODUCTS.items() if entry[1][1] <= most_rows):
        seconds, *others = (product_seconds(build, *shape) for build in (ours, *libraries.values()))
        print_row(name, f"{2e-9 * np.prod(shape) / seconds:.0f}", *shares(seconds, others))
    print()


def attention_seconds(kind: type, members: int, sentences: int, heads: int, queries: int, keys: int) -> float:
    fused, mask = torch.randn(members, sentences, keys, 2, heads, HEAD_WIDTH), torch.zeros(sentences, 1, keys)
    shape, projected = (
        (2, members, sentences, heads, keys, HEAD_WIDTH),
        torch.randn(members, sentences * queries, heads * HEAD_WIDTH),
    )
    caches = [kind.empty(fused, shape) for _ in range(12)]
    for cache in caches:
        cache.fill(0, fused)
    caches[0].attend(projected, mask, keys)
    return best_seconds(lambda: [cache.attend(projected, mask, keys) for cache in caches], SECONDS)


def print_attentions() -> None:
    print_row("Attention", "torch against our float32", "Against our packed bfloat16", header=True)
    for name, shape in ATTENTIONS.items():
        ours = [attention_seconds(kind, *shape) for kind in (KVCache, PackedKVCache)]
        with mock.patch.object(operations, "kernels_for", return_value=None):
            theirs = attention_seconds(KVCache, *shape)
        print_row(name, *(f"{seconds / theirs:.2f}" for seconds in ours))


if __name__ == "__main__":
    import onnxruntime

    onnxruntime.set_global_thread_pool_sizes(torch.get_num_threads(), 1)
    print(f"{describe_processor()}; {torch.get_num_threads()} threads\n")
    with torch.no_grad():
        print_products("int8", our_int8, INT8)
        print_products(
            "float32", lambda weight: partial(operations.linear, weight=weight, bias=None), FLOAT32, operations.FEW_ROWS
        )
        print_attentions()
