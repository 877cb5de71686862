"""Fuses the norms of a real language model, checks its logits, and times it.

    pip install huggingface_hub safetensors
    python examples/distilgpt2.py --out distilgpt2-inputs
    normcheck run --inputs distilgpt2-inputs/*.npz

The weights (350 MB) come from Hugging Face, or from a folder given as --model.
"""

import argparse
import json
import random
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

from normcheck import impl

LOGIT_TOLERANCE = 1e-3
TEXT = (
    "The lighthouse keeper climbed the stairs every evening to light the lamp. From the top he "
    "could see the fishing boats coming home, and on clear nights the lights of the town across "
    "the bay. He kept a notebook of the weather, the ships that passed and the birds that rested "
    "on the railing. In winter the storms were so loud that he could not hear his own voice, and "
    "the supply boat sometimes stayed away for weeks. When the light was automated, he moved to a "
    "small house by the harbour, but he still woke at dusk and looked out of the window to make "
    "sure that the lamp was burning. His daughter says that he never once found it dark. "
)


class Block(keras.layers.Layer):
    def __init__(self, config: dict[str, Any], name: str) -> None:
        super().__init__(name=name)
        width, epsilon = config["n_embd"], config["layer_norm_epsilon"]
        self.heads = config["n_head"]
        self.ln_1 = keras.layers.LayerNormalization(epsilon=epsilon, name="ln_1")
        self.ln_2 = keras.layers.LayerNormalization(epsilon=epsilon, name="ln_2")
        # The names are those of the published weights.
        self.mix_in = keras.layers.Dense(3 * width, name="attn.c_attn")
        self.mix_out = keras.layers.Dense(width, name="attn.c_proj")
        self.expand = keras.layers.Dense(4 * width, name="mlp.c_fc")
        self.contract = keras.layers.Dense(width, name="mlp.c_proj")

    def call(self, x: Any) -> Any:
        batch, length, width = keras.ops.shape(x)
        split = (batch, length, 3, self.heads, width // self.heads)
        query, key, value = tf.unstack(tf.reshape(self.mix_in(self.ln_1(x)), split), axis=2)
        attended = keras.ops.dot_product_attention(query, key, value, is_causal=True)
        x = x + self.mix_out(tf.reshape(attended, (batch, length, width)))
        return x + self.contract(keras.ops.gelu(self.expand(self.ln_2(x)), approximate=True))


class GPT2(keras.Model):
    """GPT-2 without dropout, so that two copies can be compared."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(name="transformer")
        self.wte = keras.layers.Embedding(config["vocab_size"], config["n_embd"], name="wte")
        self.wpe = keras.layers.Embedding(config["n_positions"], config["n_embd"], name="wpe")
        self.blocks = [Block(config, f"h.{index}") for index in range(config["n_layer"])]
        self.ln_f = keras.layers.LayerNormalization(
            epsilon=config["layer_norm_epsilon"], name="ln_f"
        )

    def call(self, tokens: Any) -> Any:
        x = self.wte(tokens) + self.wpe(tf.range(tf.shape(tokens)[1]))
        for block in self.blocks:
            x = block(x)
        return tf.matmul(self.ln_f(x), self.wte.embeddings, transpose_b=True)


def load_model(folder: Path) -> GPT2:
    model = GPT2(json.loads((folder / "config.json").read_text()))
    model(tf.zeros((1, 2), tf.int32))
    published = load_file(folder / "model.safetensors")
    published = {name.removeprefix("transformer."): value for name, value in published.items()}
    for weight in model.weights:
        _, *layers, kind = weight.path.split("/")
        weight.assign(
            published[".".join([*layers, "bias" if kind in ("bias", "beta") else "weight"])]
        )
    # A rate of 0 does all the work of a step, and keeps the two copies' weights equal.
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.0), loss, jit_compile=False)
    return model


def tokenize(text: str, folder: Path) -> list[int]:
    """Takes the longest known piece each time. For common words that is GPT-2's own choice."""
    vocabulary = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    rest, tokens = text.replace(" ", "\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}"), []
    while rest:
        piece = next(rest[:end] for end in range(len(rest), 0, -1) if rest[:end] in vocabulary)
        tokens.append(vocabulary[piece])
        rest = rest.removeprefix(piece)
    return tokens


def save_norm_inputs(model: GPT2, tokens: Any, targets: Any, out: Path) -> list[Path]:
    """One file for each norm: its input, its parameters, and the gradient that reaches it."""
    norms = [norm for block in model.blocks for norm in (block.ln_1, block.ln_2)] + [model.ln_f]
    seen = {}

    def recording(norm: Any, call: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def record(x: Any) -> Any:
            seen[norm.path] = x, call(x)
            return seen[norm.path][1]

        return record

    for norm in norms:
        norm.call = recording(norm, norm.call)
    with tf.GradientTape() as tape:
        loss = model.loss(targets, model(tokens))
    for norm in norms:
        del norm.call
    gradients = tape.gradient(loss, [seen[norm.path][1] for norm in norms])

    out.mkdir(parents=True, exist_ok=True)
    paths = [out / f"{'.'.join(norm.path.split('/')[1:])}.npz" for norm in norms]
    for path, norm, dy in zip(paths, norms, gradients, strict=True):
        x, (gamma, beta) = seen[norm.path][0], norm.get_weights()
        np.savez(path, x=x, gamma=gamma, beta=beta, dy=dy, epsilon=norm.epsilon)
    return paths


def compare_times(label: str, steps: dict[str, Callable[[], Any]], rounds: int) -> None:
    """Times both in every round, in random order, so that a slow spell falls on both alike."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(2):
        for step in steps.values():
            step()
    for _ in range(rounds):
        for name in random.sample(list(steps), len(steps)):
            start = time.perf_counter()
            steps[name]()
            times[name].append(1000 * (time.perf_counter() - start))
    changes = [100 * (f / k - 1) for k, f in zip(times["keras"], times["fused"], strict=True)]
    low, middle, high = np.percentile(changes, [25, 50, 75])
    medians = ", ".join(f"{name} {statistics.median(t):.1f} ms" for name, t in times.items())
    print(f"{label}: {medians}; change {middle:+.1f}% (quartiles {low:+.1f}% to {high:+.1f}%)")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a GPT-2: name or folder")
    parser.add_argument("--out", type=Path, default=Path("distilgpt2-inputs"))
    parser.add_argument("--batch", type=positive, default=1)
    parser.add_argument("--length", type=positive, default=128, help="tokens in a sequence")
    parser.add_argument("--rounds", type=positive, default=30)
    options = parser.parse_args()

    files = ["config.json", "model.safetensors", "tokenizer.json"]
    folder = Path(options.model)
    if not folder.is_dir():
        folder = Path(snapshot_download(options.model, allow_patterns=files))
    original, fused = load_model(folder), load_model(folder)
    if options.length > original.wpe.input_dim:
        parser.error(f"--length is at most {original.wpe.input_dim} for this model")
    text = tokenize(TEXT, folder)
    sequences = np.resize(np.array(text, np.int32), (options.batch, options.length + 1))
    tokens, targets = sequences[:, :-1], sequences[:, 1:]

    paths = save_norm_inputs(original, tokens, targets, options.out)
    print(f"saved the inputs of {len(paths)} norms; check a kernel on them with")
    print(f"  normcheck run --inputs {options.out}/*.npz")

    print(f"fused {len(impl.fuse(fused))} layers")
    models = {"keras": original, "fused": fused}
    logits = [model.predict_on_batch(tokens) for model in models.values()]
    losses = [float(original.loss(targets, values)) for values in logits]
    difference = float(np.abs(logits[0] - logits[1]).max())
    print(f"loss: keras {losses[0]:.5f}, fused {losses[1]:.5f}")
    print(f"largest difference between logits: {difference:.1e} (limit {LOGIT_TOLERANCE:.0e})")
    if not difference <= LOGIT_TOLERANCE:
        print("the fused model's logits differ", file=sys.stderr)
        return 1

    print(f"medians of {options.rounds} rounds, {options.batch} x {options.length} tokens")
    inference = {n: lambda m=m: m.predict_on_batch(tokens) for n, m in models.items()}
    compare_times("inference", inference, options.rounds)
    training = {n: lambda m=m: m.train_on_batch(tokens, targets) for n, m in models.items()}
    compare_times("training step", training, options.rounds)
    return 0


if __name__ == "__main__":
    sys.exit(main())
