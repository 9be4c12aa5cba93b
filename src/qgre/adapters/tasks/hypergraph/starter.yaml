# From a text to its hypergraph in HIF JSON. It runs on a CPU, and uses a GPU where there is one.
reward: hypergraph

model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
  lora_rank: 16
  lora_alpha: 32

data:
  train_files: [task:hypergraph/train]
  eval_files: [task:hypergraph/heldout]
  eval_limit: 32 # keeps evaluation short on a CPU
  system_prompt_column: system_prompt
  train_batch_size: 8
  difficulty_column: difficulty
  tier_order: [easy, medium, hard]

generation:
  max_tokens: 224

algorithm:
  segmenter: hif_json
  step_qualities:
    1: [q_nodes]
    2: [q_edges]
    3: [q_incidences, q_consistency]

training:
  total_steps: 100
  lr: 3e-4
  warmup_steps: 2
  lr_scheduler: constant
  mastery_threshold: 0.6
  save_freq: 10

logging:
  output_dir: output
