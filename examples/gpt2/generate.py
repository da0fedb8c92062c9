"""Continues a prompt with the gpt2 example. It fetches the model, and turns text into tokens and back."""

import argparse
import pathlib
import shlex
import subprocess
import sys
import tempfile

import huggingface_hub
import numpy
import tokenizers

WIRES = "half bfloat16 int8 e4m3 e5m2 hifloat8 int4 mxfp4".split()


def run(command, *arguments):
    done = subprocess.run(command + [str(word) for word in arguments], stdout=subprocess.PIPE, text=True)
    if done.returncode != 0:
        sys.exit(done.returncode)
    return done.stdout


def log_probabilities(command, tokens, wire):
    with tempfile.TemporaryDirectory() as folder:
        run(command, "--new", 1, "--wire", wire, "--logits", f"{folder}/logits")
        logits = numpy.fromfile(f"{folder}/logits", numpy.float32).reshape(len(tokens), -1).astype(float)
    logits -= logits.max(axis=1, keepdims=True)
    return logits - numpy.log(numpy.exp(logits).sum(axis=1, keepdims=True))


def report_wires(command, tokens):
    print(f"Over {len(tokens)} tokens, beside float sums\n{'wire':>10}{'mean KL':>12}{'same best':>12}{'perplexity':>12}")
    exact = log_probabilities(command, tokens, "float")
    for wire in ["float"] + WIRES:
        found = exact if wire == "float" else log_probabilities(command, tokens, wire)
        divergence = (numpy.exp(exact) * (exact - found)).sum(axis=1).mean()
        same = (exact.argmax(axis=1) == found.argmax(axis=1)).mean()
        perplexity = numpy.exp(-found[range(len(tokens) - 1), tokens[1:]].mean())
        print(f"{wire:>10}{divergence:>12.2e}{same:>12.1%}{perplexity:>12.2f}")


def main():
    parser = argparse.ArgumentParser(prog="./run gpt2 [--ranks N]", description=__doc__)
    parser.add_argument("prompt", nargs="?", default="")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a folder, or a name on Hugging Face")
    parser.add_argument("--new", type=int, default=32, help="how many tokens to add")
    parser.add_argument("--wire", choices=["float"] + WIRES, default="float", help="the format in which sums travel")
    parser.add_argument("--wire-errors", action="store_true", help="report each format's error on the prompt instead")
    parser.add_argument("--print-folder", action="store_true", help="only fetch the model, and print where it lies")
    parser.add_argument("--command", required=True, help="what starts the example, such as 'mpirun -np 2 gpt2'")
    options = parser.parse_args()

    folder = pathlib.Path(options.model)
    try:
        if not folder.is_dir():
            files = ["config.json", "model.safetensors", "tokenizer.json"]
            folder = pathlib.Path(huggingface_hub.snapshot_download(options.model, allow_patterns=files))
        tokenizer = tokenizers.Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8-sig")).compile()
    except Exception as error:  # neither library has one type for its errors
        sys.exit(f"cannot load the model {options.model}: {error}")
    if options.print_folder:
        return print(folder)
    tokens = tokenizer.encode(options.prompt).ids
    if len(tokens) < 1 + options.wire_errors:
        sys.exit("the prompt is too short")
    command = shlex.split(options.command) + [str(folder)] + [str(token) for token in tokens]
    if options.wire_errors:
        return report_wires(command, tokens)
    added, rates = run(command, "--new", options.new, "--wire", options.wire).splitlines()
    print(tokenizer.decode(tokens + [int(word) for word in added.split()], skip_special_tokens=False), rates, sep="\n\n")


main()
