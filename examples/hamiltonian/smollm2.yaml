# The recipe of docs/learning.md: SmolLM2-135M-Instruct learns eight families, six of them without a worked example.
#   qgre train --config examples/hamiltonian/smollm2.yaml
reward: hamiltonian

model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
  lora_rank: 16
  lora_alpha: 32

data:
  train_files: [task:hamiltonian/eight_train]
  eval_files: [task:hamiltonian/eight_heldout]
  train_batch_size: 64

generation:
  max_tokens: 128

algorithm:
  spo: {family_column: system}

egrs:
  enabled: true
  hint_extractor: hamiltonian

training:
  total_steps: 128
  lr: 5e-4
  warmup_steps: 2
  lr_scheduler: constant
  eval_freq: 8

logging:
  output_dir: output/hamiltonian-smollm2
