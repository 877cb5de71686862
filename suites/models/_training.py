"""A small transformer and its training run. As a script: FOLDER STEPS [STEP_TO_BE_KILLED_AT]."""

import os
import signal
import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from normcheck import impl

VOCABULARY, LENGTH, WIDTH = 11, 6, 16
BATCHES_PER_EPOCH, SAVE_EVERY = 4, 3


def transformer(norm: Any) -> Any:
    tokens = keras.Input((LENGTH,), dtype="int32")
    x = keras.layers.Embedding(VOCABULARY, WIDTH)(tokens)
    normed = norm(epsilon=1e-5, name="attention_norm")(x)
    attention = keras.layers.MultiHeadAttention(2, WIDTH // 2, dropout=0.1)
    x = x + attention(normed, normed, use_causal_mask=True)
    normed = norm(epsilon=1e-5, name="mlp_norm")(x)
    hidden = keras.layers.Dense(2 * WIDTH, "gelu")(normed)
    hidden = keras.layers.Dropout(0.1)(hidden)
    x = x + keras.layers.Dense(WIDTH)(hidden)
    return keras.Model(tokens, keras.layers.Dense(VOCABULARY)(x))


def counting_sequences() -> tf.data.Dataset:
    starts = np.arange(8 * BATCHES_PER_EPOCH, dtype=np.int32)[:, None]
    tokens = (starts + np.arange(LENGTH + 1, dtype=np.int32)) % VOCABULARY
    pairs = tf.data.Dataset.from_tensor_slices((tokens[:, :-1], tokens[:, 1:]))
    return pairs.shuffle(len(tokens), seed=1).batch(8)


class Run:
    def __init__(self, norm: Any, seed: int = 0, optimizer: Any = None) -> None:
        keras.utils.set_random_seed(seed)
        self.model = transformer(norm)
        self.optimizer = optimizer or keras.optimizers.Adam(0.01)
        self.mean_loss = keras.metrics.Mean()
        # A dataset mixes the global seed into its own, and the seed here is only the model's.
        tf.random.set_seed(0)
        self.context = impl.Context([self.mean_loss], counting_sequences())
        self.context.track(self.model, self.optimizer)
        self._step = tf.function(self._untraced_step, autograph=False)

    def train(self, steps: int) -> Any:
        """Yields the loss of each step, until the global step reaches `steps`."""
        with self.context.recording_failure():
            while int(self.context.global_step) < steps:
                for batch in self.context:
                    yield float(self._step(*batch))
                    if int(self.context.global_step) >= steps:
                        return

    def state(self) -> list[Any]:
        variables = self.model.variables + self.optimizer.variables + self.mean_loss.variables
        return [variable.numpy() for variable in [*variables, self.context.global_step]]

    def _untraced_step(self, tokens: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            logits = self.model(tokens, training=True)
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits)
            loss = tf.debugging.check_numerics(tf.reduce_mean(losses), "the loss is not finite")
        weights = self.model.trainable_variables
        with tf.control_dependencies([loss]):
            self.optimizer.apply(tape.gradient(loss, weights), weights)
            self.mean_loss.update_state(loss)
            self.context.global_step.assign_add(1)
        return loss


def main(folder: Path, steps: int, killed_at: int | None = None) -> None:
    # A resumed run starts from other weights and seeds, so all that matches was restored.
    resumes = tf.train.latest_checkpoint(folder) is not None
    run = Run(impl.LayerNormalization, seed=int(resumes))
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(context=run.context), folder, 1)
    manager.restore_or_initialize()
    print(f"starts at step {int(run.context.global_step)}", flush=True)
    for _ in run.train(steps):
        step = int(run.context.global_step)
        if step == killed_at:
            os.kill(os.getpid(), signal.SIGKILL)
        if step % SAVE_EVERY == 0:
            manager.save()
    np.savez(folder / "end.npz", *run.state())


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
