"""ONNX Runtime's own operators: the first few of the conformance sweep's draws, side by side."""

import sys
from dataclasses import dataclass
from pathlib import Path

from onnx import compose
from onnx_case import Case

sys.path.append(str(Path(__file__).parents[2] / "conformance"))
from onnx_draws import DRAWERS, Draw


@dataclass
class Drawn(Case):
    """`text` names the drawer. One input of each draw is fed, and the rest are stored."""

    count: int = 0

    def build(self, random):
        whole, inputs = None, {}
        for seed in range(self.count):
            case = DRAWERS[self.text](Draw(f"{self.text} {seed}"))
            fed = next(iter(case.feeds()))
            case.constants = set(case.arrays()) - {fed}
            inputs[f"{seed}.{fed}"] = case.feeds()[fed]
            part = compose.add_prefix(case.model(), f"{seed}.")
            if whole:
                whole.graph.MergeFrom(part.graph)
                whole.opset_import.extend(
                    o for o in part.opset_import if o not in whole.opset_import
                )
            whole = whole or part
        return whole, inputs


def drawn(name, count):
    return Drawn(name, {}, is_large=True, count=count)


def case_microsoft_gelu():
    return drawn("microsoft_gelu", 10)


def case_microsoft_matmul():
    return drawn("fused_matmul", 6)


def case_microsoft_conv_and_gemm():
    return drawn("fused_product", 8)


def case_microsoft_skip_norm():
    return drawn("skip_norm", 9)


def case_microsoft_embed_norm():
    return drawn("embed_norm", 4)


def case_microsoft_attention():
    return drawn("microsoft_attention", 8)


def case_microsoft_multi_head_attention():
    return drawn("multi_head_attention", 7)


def case_microsoft_rotary():
    return drawn("microsoft_rotary", 6)


def case_microsoft_group_query_attention():
    return drawn("group_query_attention", 5)


def case_microsoft_qlinear():
    return drawn("qlinear", 16)


def case_microsoft_integer_products():
    return drawn("microsoft_integer_product", 8)


def case_microsoft_n_bits():
    return drawn("matmul_n_bits", 8)


def case_microsoft_block_gather():
    return drawn("gather_block_quantized", 8)


def case_microsoft_quantized_attention():
    return drawn("quantized_attention", 4)


def case_microsoft_quantized_embed_norm():
    return drawn("quantized_embed_norm", 3)


def case_microsoft_quantized_lstm():
    return drawn("quantized_lstm", 4)
