"""Makes variants of an ONNX file with ONNX Runtime's own quantizers and optimizers."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from feeds import Feed, Feeder
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import optimizer
from onnxruntime.transformers.onnx_model import OnnxModel

CALIBRATION_FEEDS = 8


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeder: Feeder) -> None:
        random = np.random.default_rng(2)
        self.feeds = (feeder(random, 0) for _ in range(CALIBRATION_FEEDS))

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def dynamic_int8(source: Path, path: Path, _: Feeder) -> None:
    quantization.quantize_dynamic(source, path)


def static_int8(source: Path, path: Path, feeder: Feeder, **options: Any) -> None:
    quantization.quant_pre_process(source, path, skip_symbolic_shape=True)
    activations = quantization.QuantType.QUInt8
    quantization.quantize_static(
        path, path, Calibration(feeder), activation_type=activations, **options
    )


def qdq_int8(source: Path, path: Path, feeder: Feeder) -> None:
    static_int8(source, path, feeder, per_channel=True)


def qoperator_int8(source: Path, path: Path, feeder: Feeder) -> None:
    static_int8(source, path, feeder, quant_format=quantization.QuantFormat.QOperator)


def int4(source: Path, path: Path, _: Feeder, **options: Any) -> None:
    """The quantizer would claim the first opset that has int4, without converting to it."""
    model = onnx.version_converter.convert_version(onnx.load(source), 21)
    quantizer = MatMulNBitsQuantizer(model, block_size=32, **options)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def symmetric_int4(source: Path, path: Path, feeder: Feeder) -> None:
    int4(source, path, feeder, is_symmetric=True, op_types_to_quantize=("MatMul", "Gather"))


def qdq_int4(source: Path, path: Path, feeder: Feeder) -> None:
    int4(source, path, feeder, is_symmetric=True, quant_format=quantization.QuantFormat.QDQ)


def optimized(source: Path, path: Path, _: Feeder) -> None:
    optimizer.optimize_model(str(source), "bert").save_model_to_file(str(path))


def optimized_int8(source: Path, path: Path, _: Feeder) -> None:
    """Shape inference does not know the types that the optimizer's operators give."""
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(source, path, extra_options=options)


def half_precision(source: Path, path: Path, _: Feeder) -> None:
    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(path))


def by_model_builder(repository: str, precision: str, path: Path) -> None:
    """ONNX Runtime GenAI's builder, which made most of the hub's language models."""
    with tempfile.TemporaryDirectory() as work:
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", repository]
        command += ["-p", precision, "-e", "cpu", "-o", work, "-c", work]
        command += ["--extra_options", "hf_token=false"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        onnx.save(onnx.load(f"{work}/model.onnx"), path)
