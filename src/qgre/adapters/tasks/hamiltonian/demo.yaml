# What `qgre train` runs when it is given no config: about ten minutes on two CPU cores.
reward: hamiltonian

model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct

data:
  train_files: [task:hamiltonian/two_train]
  eval_files: [task:hamiltonian/two_heldout]
  train_batch_size: 16

generation:
  max_tokens: 96

algorithm:
  loss_type: grpo # each answer weighs the same, however long it runs on
  spo: {family_column: system, rehearsal_max_surprisal: 0}

training:
  total_steps: 12
  save_freq: 4
  seed: 0

logging:
  output_dir: output/demo
  log_freq: 1
