"""`resnet18-infer` in ONNX Runtime, timed as in workloads.py. Other names are passed over."""

import argparse
import io
import json
import warnings

import onnxruntime
import torch
from timing import median_of_rounds
from workloads import resnet18


def step_ms(threads: int, seconds: float) -> float:
    image = torch.randn(1, 3, 224, 224)
    model = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(resnet18().eval(), (image,), model, input_names=["x"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.getvalue(), options, ["CPUExecutionProvider"])
    feed = {"x": image.numpy()}

    def step() -> None:
        session.run(None, feed)

    step()
    return median_of_rounds(step, seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seconds", type=float, default=2)
    args = parser.parse_args()
    if "resnet18-infer" in args.names:
        milliseconds = round(step_ms(args.threads, args.seconds), 4)
        print(json.dumps({"workload": "resnet18-infer", "step_ms": milliseconds}))
