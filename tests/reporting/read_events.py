"""Reads what `test_events --write FOLDER` wrote with both of TensorBoard's Python readers."""

import math
import sys

from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

folder = sys.argv[1]
scalars = event_accumulator.EventAccumulator(folder, purge_orphaned_data=False).Reload()
tensors = plugin_event_accumulator.EventAccumulator(folder).Reload()

loss = [(step, float(step)) for step in range(6)] + [(step, float(-step)) for step in range(6, 9)]
assert [(point.step, point.value) for point in scalars.Scalars("loss")] == loss
assert [(point.step, point.tensor_proto.float_val[0]) for point in tensors.Tensors("loss")] == loss
(odd,) = scalars.Scalars("valid/précision")
assert odd.step == 5 and math.isnan(odd.value)
print("TensorBoard reads", len(loss) + 1, "points, each once")
