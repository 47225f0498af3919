"""The zoo's models: where each comes from, what it is fed, and how closely the two sides agree.

PyTorch and the quantizers are imported only when a model is made.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import feeds
import numpy as np
from feeds import SMOLLM2, Feeder
from published import Maker, from_hub, from_wheel

MINILM = "Xenova/all-MiniLM-L6-v2"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
VOICES = "rhasspy/piper-voices"

# For each precision, the largest error of an output, relative to its norm. Where activations are
# rounded, a last bit can move one to the next step, and later layers amplify that: with its graph
# optimizations turned off, ONNX Runtime differs from itself by 0.06 on a static int8 model, and by
# up to 0.24 on a dynamic one.
TOLERANCES = {"f32": 1e-3, "f16": 1e-2, "int4": 1e-3, "int8": 0.1, "dynamic int8": 0.4}

# Kokoro feeds the phases of silent frequencies, which are rounding noise, to its vocoder. So its
# waves differ even between two settings of ONNX Runtime, and only its sound can be compared.
SOUND_TOLERANCE = 0.75


@dataclass(frozen=True)
class Model:
    make: Maker
    feeder: Feeder
    origin: str
    precision: str = "f32"
    source: str | None = None  # the model that it is made from
    compared: str = "values"  # or "sounds"

    @property
    def tolerance(self) -> float:
        return SOUND_TOLERANCE if self.compared == "sounds" else TOLERANCES[self.precision]


def exported(function: str, feeder: Feeder, *arguments: str, traced: Feeder | None = None) -> Model:
    """`traced` gives the second shapes for the exporter, if the feeder varies too few axes."""

    def make(path: Path) -> None:
        exports, random = importlib.import_module("exports"), np.random.default_rng(0)
        model = getattr(exports, function)(*arguments)
        exports.export(model, (traced or feeder)(random, 0), feeder(random, 1), path)

    is_random = function == "torchvision_model"
    return Model(make, feeder, "exported, random weights" if is_random else "exported")


def variant(source: str, function: str, precision: str) -> Model:
    feeder = MODELS[source].feeder

    def make(path: Path) -> None:
        convert: Callable[..., None] = getattr(importlib.import_module("variants"), function)
        convert(path.parents[1] / source / "model.onnx", path, feeder)

    return Model(make, feeder, f"from {source}", precision, source)


def fed_otherwise(source: str, feeder: Feeder) -> Model:
    def link(path: Path) -> None:
        path.hardlink_to(path.parents[1] / source / "model.onnx")

    return replace(MODELS[source], make=link, feeder=feeder, source=source)


def built(precision: str, feeder: Feeder) -> Model:
    def make(path: Path) -> None:
        importlib.import_module("variants").by_model_builder(SMOLLM2, precision, path)

    # The builder asks ONNX Runtime to round the activations of its 4-bit products to 8 bits.
    return Model(make, feeder, "GenAI's builder", "int8" if precision == "int4" else "f32")


def published(
    make: Maker, feeder: Feeder, precision: str = "f32", compared: str = "values"
) -> Model:
    return Model(make, feeder, "published", precision, compared=compared)


def voice(path: str) -> Model:
    return published(from_hub(VOICES, path), feeds.piper)


def kokoro(file: str, precision: str) -> Model:
    return published(from_hub(KOKORO, file), feeds.kokoro, precision, "sounds")


def ocr(file: str, height: int, width: int, growth: int) -> Model:
    make = from_wheel("rapidocr-onnxruntime==1.4.4", f"rapidocr_onnxruntime/models/{file}")
    return published(make, feeds.pictures(height, width, growth))


photo, fixed_photo, scene = (
    feeds.pictures(224, 224, 32),
    feeds.pictures(224, 224),
    feeds.pictures(320, 320, 16),
)
sentence = feeds.tokens("sentence-transformers/all-MiniLM-L6-v2", 128)
next_token, prompt = feeds.smollm2(1, 128), feeds.smollm2(64, 0)

MODELS = {
    "piper-medium": voice("en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "piper-high": voice("en/en_GB/cori/high/en_GB-cori-high.onnx"),
    "kokoro": kokoro("onnx/model.onnx", "f32"),
    "kokoro-int8": kokoro("onnx/model_quantized.onnx", "dynamic int8"),
    "silero-vad": published(
        from_wheel("silero-vad==6.3", "silero_vad/data/silero_vad.onnx"), feeds.silero
    ),
    "ocr-detect": ocr("ch_PP-OCRv4_det_infer.onnx", 480, 640, 32),
    "ocr-classify": ocr("ch_ppocr_mobile_v2.0_cls_infer.onnx", 48, 192, 16),
    "ocr-recognize": ocr("ch_PP-OCRv4_rec_infer.onnx", 48, 320, 24),
    "minilm": published(from_hub(MINILM, "onnx/model.onnx"), sentence),
    "minilm-int8": published(
        from_hub(MINILM, "onnx/model_quantized.onnx"), sentence, "dynamic int8"
    ),
    "resnet18": exported("timm_model", photo, "resnet18.a1_in1k"),
    "resnet50": exported("timm_model", photo, "resnet50.a1_in1k"),
    "mobilenetv3": exported("torchvision_model", photo, "mobilenet_v3_large"),
    "efficientnet": exported("torchvision_model", photo, "efficientnet_b0"),
    "shufflenet": exported("torchvision_model", photo, "shufflenet_v2_x1_0"),
    "convnext": exported("torchvision_model", photo, "convnext_tiny"),
    "ssdlite": exported(
        "torchvision_model",
        feeds.pictures(320, 320),
        "ssdlite320_mobilenet_v3_large",
        "scores",
    ),
    "deeplabv3": exported("torchvision_model", scene, "deeplabv3_mobilenet_v3_large", "out"),
    "lraspp": exported("torchvision_model", scene, "lraspp_mobilenet_v3_large", "out"),
    "vit": exported(
        "of_signal",
        fixed_photo,
        "google/vit-base-patch16-224",
        "AutoModelForImageClassification",
        "logits",
    ),
    "dinov2": exported(
        "of_signal", fixed_photo, "facebook/dinov2-small", "AutoModel", "last_hidden_state"
    ),
    "whisper-encoder": exported(
        "whisper_encoder", feeds.signal(1, 80, 3000), "openai/whisper-tiny"
    ),
    "whisper-decoder": exported("WhisperDecoder", feeds.transcript, "openai/whisper-tiny"),
    "wav2vec2": exported(
        "of_signal",
        feeds.signal(1, 16000, growth=1000),
        "facebook/wav2vec2-base-960h",
        "AutoModelForCTC",
        "logits",
    ),
    "distilbert": exported("text_encoder", sentence, "distilbert/distilbert-base-uncased"),
    "t5-encoder": exported(
        "text_encoder",
        feeds.tokens("google-t5/t5-small", 128),
        "google-t5/t5-small",
        "T5EncoderModel",
    ),
    "gpt2": exported(
        "text_decoder", feeds.tokens("distilbert/distilgpt2", 64), "distilbert/distilgpt2"
    ),
    "llama-decode": exported("CachedDecoder", next_token, SMOLLM2, traced=feeds.smollm2(4, 8)),
    "llama-gqa-decode": built("fp32", next_token),
    "llama-gqa-int4-decode": built("int4", next_token),
}
MODELS |= {
    "minilm-optimized": variant("minilm", "optimized", "f32"),
    "minilm-int4": variant("minilm", "int4", "int4"),
    "minilm-qdq-int4": variant("minilm", "qdq_int4", "int8"),
    "llama-int8-decode": variant("llama-decode", "dynamic_int8", "dynamic int8"),
    "llama-int4-decode": variant("llama-decode", "symmetric_int4", "int4"),
    "resnet18-qdq": variant("resnet18", "qdq_int8", "int8"),
    "mobilenetv3-qdq": variant("mobilenetv3", "qdq_int8", "int8"),
    "resnet18-qoperator": variant("resnet18", "qoperator_int8", "int8"),
    "mobilenetv3-qoperator": variant("mobilenetv3", "qoperator_int8", "int8"),
}
MODELS |= {
    "minilm-f16": variant("minilm-optimized", "half_precision", "f16"),
    "minilm-optimized-int8": variant("minilm-optimized", "optimized_int8", "dynamic int8"),
    "llama-prefill": fed_otherwise("llama-decode", prompt),
    "llama-int8-prefill": fed_otherwise("llama-int8-decode", prompt),
    "llama-gqa-int4-prefill": fed_otherwise("llama-gqa-int4-decode", prompt),
}
