# Word problems with one final answer. It runs on a CPU, and uses a GPU where there is one.
reward: math

model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
  lora_rank: 16
  lora_alpha: 32

data:
  train_files: [task:math/train]
  eval_files: [task:math/heldout]
  system_prompt_column: system_prompt
  train_batch_size: 8
  difficulty_column: difficulty
  tier_order: [easy, medium, hard]
  tier_advance_threshold: 0.7

generation:
  max_tokens: 96

training:
  total_steps: 100
  lr: 1e-4
  warmup_steps: 2
  lr_scheduler: constant
  save_freq: 10

logging:
  output_dir: output
