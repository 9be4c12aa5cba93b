# Hamiltonian mechanics with a skill tree. It runs on a CPU, and uses a GPU where there is one.
reward: hamiltonian

model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
  lora_rank: 16
  lora_alpha: 32

data:
  train_files: [task:hamiltonian/train]
  eval_files: [task:hamiltonian/heldout]
  eval_limit: 64 # keeps evaluation short on a CPU
  system_prompt_column: system_prompt
  train_batch_size: 8

generation:
  max_tokens: 160

algorithm:
  spo: {family_column: system}

training:
  total_steps: 200
  lr: 3e-4
  warmup_steps: 2
  lr_scheduler: constant
  save_freq: 10

egrs: # without hints, so small a model never finds the families that have no worked example
  enabled: true
  hint_extractor: hamiltonian

tutorial:
  enabled: true # false trains on all families at once, which learnt faster when they were compared
  untracked_always_active: false # true also draws the families that no skill names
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
  output_dir: output
