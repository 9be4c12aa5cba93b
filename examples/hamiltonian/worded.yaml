# SmolLM2-1.7B-Instruct trains on the eight families without hints, in 11 GB. The held-out problems are in other words.
#   qgre train --config examples/hamiltonian/worded.yaml
reward: hamiltonian

model:
  path: HuggingFaceTB/SmolLM2-1.7B-Instruct
  load_in_4bit: true
  memory_limit_gib: 10.2

data:
  train_files: [task:hamiltonian/worded_train]
  eval_files: [task:hamiltonian/worded_heldout]

generation:
  max_tokens: 128

algorithm:
  spo: {family_column: system, exploration_bonus: 2}

training:
  total_steps: 256
  eval_freq: 32

logging:
  output_dir: output/hamiltonian-worded
