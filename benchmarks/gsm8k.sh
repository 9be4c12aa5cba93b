#!/bin/sh
# The `gsm8k` workload carried, on policy, and on both peers: one JSON line each. Compare `completions_per_second`.
# It needs what benchmarks/gpu.sh needs. Without GSM8K's training file, problems are generated. MODEL may name a copy.
# Nothing else may use the card, and the peers need an H200's memory: Unsloth can take over 84 GiB, and TRL takes 98.
# A TRL_MICRO_BATCHES above 2 lowers TRL's.
#     TRL_1_20=/tmp/trl benchmarks/gsm8k.sh [FILE]
set -eu
data=${1:+$(realpath "$1")}
cd "$(dirname "$0")/.."
: "${TRL_1_20:?name the folder that holds TRL 1.20}"
model=${MODEL:-$(hf download --quiet HuggingFaceTB/SmolLM2-1.7B-Instruct --exclude 'onnx/*')}

bench() { python -m qgre bench --json --workload gsm8k --set "model.path=$model" ${data:+--set "data.train_files=$data"} "$@"; }

bench --set model.memory_limit_gib=44 --steps 20
bench --set model.memory_limit_gib=32 --set generation.max_staleness=0 --steps 8
python benchmarks/peers/unsloth_vllm.py --model "$model" --workload gsm8k --warmup 2 --steps 8 ${data:+--data "$data"}
PYTHONPATH=$TRL_1_20 python benchmarks/peers/trl_vllm.py --model "$model" --workload gsm8k --warmup 2 --steps 8 \
    --micro-batches "${TRL_MICRO_BATCHES:-2}" ${data:+--data "$data"}
