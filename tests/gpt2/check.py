"""Compares the gpt2 example's logits with NumPy's, on 1, 2 and 3 ranks.

usage: check.py PROGRAM MPIEXEC COUNT_FLAG [FOLDER]

Without a folder it makes a small model of random weights, and also tries damaged copies of that.
"""

import json
import pathlib
import subprocess
import sys
import tempfile

import numpy as np

program, mpiexec, count_flag, *given = sys.argv[1:]
TYPES = {"F32": "<f4", "F16": "<f2"}


def write_model(folder, config, tensors):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, values in tensors.items():
        dtype = "F16" if values.dtype == np.float16 else "F32"
        stored = values.astype(TYPES[dtype]).tobytes()
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [len(data), len(data) + len(stored)]}
        data += stored
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    (folder / "config.json").write_text(json.dumps(config))


def read_model(folder):
    whole = (folder / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(whole[:8], "little")
    tensors = {}
    for name, entry in json.loads(whole[8:start]).items():
        if entry.get("dtype") in TYPES:
            begin, end = entry["data_offsets"]
            values = np.frombuffer(whole[start + begin : start + end], TYPES[entry["dtype"]])
            tensors[name.removeprefix("transformer.")] = values.reshape(entry["shape"]).astype(float)
    return json.loads((folder / "config.json").read_text()), tensors


def random_model():
    """Three ranks divide none of its heads, columns and words evenly."""
    random, width, inner = np.random.default_rng(1), 40, 130
    shapes = {"wte.weight": (101, width), "wpe.weight": (24, width), "ln_f.weight": (width,), "ln_f.bias": (width,)}
    for layer in range(2):
        parts = {"ln_1": (width,), "ln_2": (width,), "attn.c_attn": (width, 3 * width), "attn.c_proj": (width, width),
                 "mlp.c_fc": (width, inner), "mlp.c_proj": (inner, width)}
        for part, shape in parts.items():
            shapes |= {f"h.{layer}.{part}.weight": shape, f"h.{layer}.{part}.bias": shape[-1:]}
    tensors = {"transformer." + name: random.normal(0, 0.5, shape) for name, shape in shapes.items()}
    tensors["transformer.wpe.weight"] = tensors["transformer.wpe.weight"].astype(np.float16)
    config = {"n_layer": 2, "n_head": 4, "n_embd": width, "n_inner": inner, "n_positions": 24, "vocab_size": 101,
              "layer_norm_epsilon": 0.01}
    return config, tensors


def reference(config, w, tokens):
    def norm(x, name):
        spread = np.sqrt(x.var(-1, keepdims=True) + config["layer_norm_epsilon"])
        return (x - x.mean(-1, keepdims=True)) / spread * w[name + ".weight"] + w[name + ".bias"]

    def dense(x, name):
        return x @ w[name + ".weight"] + w[name + ".bias"]

    n = len(tokens)
    x = w["wte.weight"][tokens] + w["wpe.weight"][:n]
    for layer in range(config["n_layer"]):
        at = f"h.{layer}."
        q, k, v = dense(norm(x, at + "ln_1"), at + "attn.c_attn").reshape(n, 3, config["n_head"], -1).transpose(1, 2, 0, 3)
        scores = np.where(np.tri(n, dtype=bool), q @ k.transpose(0, 2, 1) / np.sqrt(q.shape[-1]), -np.inf)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        attended = (weights / weights.sum(-1, keepdims=True)) @ v
        x = x + dense(attended.transpose(1, 0, 2).reshape(n, -1), at + "attn.c_proj")
        h = dense(norm(x, at + "ln_2"), at + "mlp.c_fc")
        x = x + dense(h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))), at + "mlp.c_proj")
    return norm(x, "ln_f") @ w["wte.weight"].T


def run(ranks, *arguments):
    return subprocess.run([mpiexec, count_flag, str(ranks), program, *map(str, arguments)], capture_output=True, text=True)


def check_logits(folder, scratch):
    config, tensors = read_model(folder)
    prompt = [int(token) for token in np.random.default_rng(2).integers(0, config["vocab_size"], 9)]
    for ranks, wire, least, most in [(1, "float", 0, 2e-5), (2, "float", 0, 2e-5), (3, "float", 0, 2e-5), (2, "half", 2e-5, 2e-2)]:
        file = scratch / f"logits-{ranks}-{wire}"
        done = run(ranks, folder, *prompt, "--new", 6, "--wire", wire, "--logits", file)
        assert done.returncode == 0 and f"\n{ranks} ranks read" in done.stdout, done
        added = [int(word) for word in done.stdout.splitlines()[0].split()]
        expected = reference(config, tensors, prompt + added[:-1])
        found = np.fromfile(file, np.float32).reshape(expected.shape)
        error = np.abs(found - expected).max() / np.abs(expected).max()
        print(f"{ranks} ranks, {wire} sums: logits are within {error:.1e} of the largest")
        assert least <= error < most and added == list(found[-6:].argmax(-1))


def check_refusals(folder, config, tensors):
    def refused(words, *arguments):
        done = run(1, folder, *arguments)
        assert done.returncode != 0 and words in done.stderr, done

    refused("token 101 is not among the model's 101", 101, "--new", 1)
    refused("pass the model's 24 positions", 1, 2, "--new", 24)
    refused("already exists", 1, "--logits", folder / "config.json")
    write_model(folder, config | {"n_inner": 131}, tensors)
    refused("mlp.c_fc.weight is [40,130], and config.json makes it [40, 131]", 1, "--new", 1)
    write_model(folder, config | {"activation_function": "relu"}, tensors)
    refused('config.json: activation_function is "relu"', 1, "--new", 1)
    write_model(folder, config, tensors)
    file = folder / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-1])
    refused("model.safetensors: h.1.mlp.c_proj.bias is cut short", 1, "--new", 1)


with tempfile.TemporaryDirectory() as name:
    scratch = pathlib.Path(name)
    if given:
        check_logits(pathlib.Path(given[0]), scratch)
    else:
        model = random_model()
        write_model(scratch, *model)
        check_logits(scratch, scratch)
        check_refusals(scratch, *model)
