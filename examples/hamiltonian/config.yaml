# Qwen3-1.7B on all 25 Hamiltonian families, sized for a 16 GB card.
#   qgre train --config examples/hamiltonian/config.yaml
reward: hamiltonian

model:
  path: Qwen/Qwen3-1.7B
  lora_rank: 32
  lora_alpha: 64

data:
  train_files: [task:hamiltonian/train]
  eval_files: [task:hamiltonian/heldout]
  system_prompt_column: system_prompt
  chat_template_kwargs: {enable_thinking: false} # with thinking on, raise max_tokens to 4096
  max_prompt_length: 1024
  train_batch_size: 32
  difficulty_column: difficulty
  tier_order: [tier1, tier2, tier3, tier4, tier5]

generation:
  max_tokens: 768

algorithm:
  spo: {family_column: system}

training:
  total_steps: 600
  lr: 5e-5
  eval_freq: 100

tutorial:
  enabled: true
  skill_tree:
    freefall:
      match_metadata: {system: freefall}
    spring:
      match_metadata: {system: spring}
      prerequisites: [freefall]
    gravity_spring:
      match_metadata: {system: gravity_spring}
      prerequisites: [spring]
    damped_spring:
      match_metadata: {system: damped_spring}
      prerequisites: [spring]
    driven_oscillator:
      match_metadata: {system: driven_oscillator}
      prerequisites: [gravity_spring, damped_spring]

logging:
  output_dir: output/hamiltonian-qwen3
