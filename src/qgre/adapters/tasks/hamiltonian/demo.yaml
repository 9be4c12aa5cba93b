# What `qgre train` runs when it is given no config: about twelve minutes on two CPU cores.
reward: hamiltonian

model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
  lora_rank: 16
  lora_alpha: 32

data:
  train_files: [task:hamiltonian/easy_train]
  eval_files: [task:hamiltonian/easy_heldout]
  system_prompt_column: system_prompt
  train_batch_size: 16

generation:
  max_tokens: 96
  temperature: 0.7 # at 1, so small a model seldom keeps to the format

algorithm:
  spo: {family_column: system}

training:
  total_steps: 20
  lr: 2e-4
  warmup_steps: 2
  lr_scheduler: constant
  save_freq: 5
  seed: 0

logging:
  output_dir: output/demo
  log_freq: 1
