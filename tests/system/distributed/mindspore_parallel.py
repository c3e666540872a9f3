"""Data-parallel training, against one process with the whole batch."""

from pathlib import Path

import mindspore
import moe_mindspore
import numpy as np
from mindspore import communication, ops
from moe_model import batches, build_model
from train import train

communication.init()
rank, expected = communication.get_rank(), train("mindspore", steps=10, native=True)
model = build_model(moe_mindspore, moe_mindspore.ops)
optimizer = moe_mindspore.AdamW(model.trainable_params(), 0.01)
loss_and_gradients = mindspore.value_and_grad(model, None, optimizer.parameters)

losses, total = [], ops.AllReduce()
for batch in batches(10):
    loss, gradients = loss_and_gradients(
        *(mindspore.Tensor(np.split(each, 2)[rank]) for each in batch)
    )
    optimizer(tuple(total(each) / 2 for each in gradients))
    losses.append(total(loss.reshape(1)).item() / 2)
np.testing.assert_allclose(losses, expected, atol=1e-3)
Path(f"passed_{rank}").touch()
