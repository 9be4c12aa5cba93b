#!/bin/sh
# `short` on the shapes of Gemma 3 1B, Gemma 4 E2B and Qwen3.5-2B, one JSON line each: on the native path and on Unsloth.
# Nothing else may use the card. It needs the `unsloth` extra, and for Unsloth's best on Qwen3.5, causal-conv1d.
set -eu
cd "$(dirname "$0")/.."
models=${XDG_CACHE_HOME:-$HOME/.cache}/qgre/bench

compare() {
    python -m qgre bench --json --workload "$1" --set model.engine=torch --steps 3
    python benchmarks/peers/unsloth_generate.py --model "$models/$2-endless" --workload "$1" --warmup 2 --steps 1
}

compare short-gemma3 gemma3_text-26x1152
compare short-gemma4 gemma4_text-35x1536
compare short-qwen3.5 qwen3_5_text-24x2048
