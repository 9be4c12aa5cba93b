#!/bin/sh
# The figures of docs/engines.md, and those against the floor in docs/performance.md, one JSON line each.
# Nothing else may use the card.
# It needs the `unsloth` extra, which brings vLLM and TRL, and TRL 1.20 in the folder that TRL_1_20 names:
#     pip install --no-deps --target /tmp/trl trl==1.20.0 && TRL_1_20=/tmp/trl benchmarks/gpu.sh
set -eu
cd "$(dirname "$0")/.."
: "${TRL_1_20:?name the folder that holds TRL 1.20}"

bench() { python -m qgre bench --json --workload "$@"; }

for workload in short short-nf4; do bench $workload --steps 10; done
bench short-nf4 --set model.weight_sync_strategy=direct_copy
for workload in short-10gib 8b-nf4; do bench $workload; done
for workload in long-nf4 long-nf4-lean; do bench $workload --steps 1; done
bench head
for engine in vllm unsloth; do
    bench short --set model.engine=$engine --set model.gpu_memory_utilization=0.08 --set data.max_prompt_length=320
done

PYTHONPATH=$TRL_1_20 python benchmarks/peers/trl_head.py
