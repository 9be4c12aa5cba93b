"""The config file's shape. Bounds are checked on loading, and docs/config.md is generated from the descriptions."""
# ruff: noqa: RUF012  (msgspec gives each instance its own copy of an empty default)

from functools import reduce
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from qgre.domain.errors import UserError
from qgre.domain.settings import (
    Auto,
    Count,
    Decay,
    EgrsConfig,
    GrpoConfig,
    GuidanceConfig,
    LabelSegmenterConfig,
    Name,
    Natural,
    NonNegative,
    Positive,
    Rate,
    Section,
    Share,
    SpoConfig,
    TutorialConfig,
    VprmConfig,
    about,
)


class RewardSpec(Section, frozen=True, kw_only=True):
    """One of several reward functions."""

    function: Annotated[Name, about("A built-in task, `module:function` or `path.py:function`.")]
    weight: Annotated[float, about("Its weight among the functions.")] = 1.0
    name: Annotated[Name | None, about("The name of its quality; the function's own if unset.")] = None


class ModelConfig(Section, frozen=True, kw_only=True):
    """The base model, its adapter, and the engine that runs them."""

    path: Annotated[Name, about("A model folder, or a name on the Hugging Face Hub.")]
    engine: Annotated[Name, about("`auto`, `torch`, `vllm`, `unsloth` or `module:factory`.")] = "auto"
    device: Annotated[Name, about("`auto`, `cpu`, `cuda`, `cuda:<n>` or `mps`.")] = "auto"
    dtype: Annotated[
        Literal["auto", "bfloat16", "float16", "float32"], about("The precision of the base weights and activations.")
    ] = "auto"
    trust_remote_code: Annotated[bool, about("Run Python code that comes with the model.")] = False
    memory_limit_gib: Annotated[Positive | None, about("A cap on GPU memory, which micro-batches plan for.")] = None
    adapter_path: Annotated[Name | None, about("A PEFT adapter to start from.")] = None
    lora_rank: Annotated[Count, about("The rank of the LoRA matrices.")] = 16
    lora_alpha: Annotated[Positive, about("The adapter's output is scaled by alpha / rank.")] = 32.0
    lora_target_modules: Annotated[
        Literal["auto", "all-linear"] | list[Name],
        about("The layers to adapt; `auto` is the seven projections if the model has them, else all linear layers."),
    ] = "auto"
    modules_to_save: Annotated[list[Name], about("Modules trained in full, such as `lm_head`.")] = []
    load_in_4bit: Annotated[Auto | bool, about("Hold the base weights in NF4.")] = "auto"
    fast_inference: Annotated[bool, about("Sample on the engine's fast path.")] = True
    experimental_kernels: Annotated[bool, about("Accepted for older configs. No kernel is experimental.")] = False
    gpu_memory_utilization: Annotated[Rate, about("The share of the GPU's memory that vLLM may take.")] = 0.35
    weight_sync_strategy: Annotated[
        Literal["auto", "direct_copy", "merge"],
        about("The sampler reads the live adapter (`direct_copy`), or a merged copy of its own (`merge`)."),
    ] = "auto"
    max_lora_rank: Annotated[Natural, about("The rank that vLLM makes room for; 0 derives it.")] = 0
    enforce_eager: Annotated[
        bool, about("vLLM and Unsloth skip compilation and CUDA graphs: a quick start, and slower steps.")
    ] = False
    vllm_sleep: Annotated[
        Auto | bool, about("The `vllm` engine frees its memory while the learner runs; `auto`, if that is short.")
    ] = "auto"
    adapter_exchange: Annotated[
        Name | None, about("A folder that `generation.servers` can read too; the temporary folder if unset.")
    ] = None
    pad_token: Annotated[Name, about("The padding token.")] = "auto"
    pad_token_id: Annotated[Auto | Natural, about("The padding token's id.")] = "auto"


class DataConfig(Section, frozen=True, kw_only=True):
    """The prompts, and the tiers of difficulty among them."""

    train_files: Annotated[list[Name], about("Files, globs, `task:` or `hf:` sources to train on.")] = []
    eval_files: Annotated[list[Name], about("Sources of held-out prompts.")] = []
    eval_fraction: Annotated[Decay, about("The share of the training prompts to hold out.")] = 0.0
    eval_split: Annotated[
        Literal["text", "id"], about("What picks that share; by `text`, rows that ask the same stay on one side.")
    ] = "text"
    eval_limit: Annotated[Count | None, about("Evaluate on at most this many held-out prompts.")] = None
    max_prompt_length: Annotated[Count, about("Prompts of more tokens are left out, and counted.")] = 3200
    train_batch_size: Annotated[
        Auto | Count, about("Prompts drawn for each step; `auto` is as many as make 64 completions.")
    ] = "auto"
    prompt_column: Annotated[
        Name, about("The column of text or messages; `auto` tries [the usual names](data.md#the-prompt).")
    ] = "auto"
    prompt_template: Annotated[
        Name, about("A format over a row's columns. `auto` adds a row's context, input and choices; `none` does not.")
    ] = "auto"
    metadata_columns: Annotated[
        Literal["all"] | list[Name], about("The columns that the reward sees; dotted paths reach into nested values.")
    ] = "all"
    system_prompt_column: Annotated[Name | None, about("The column that holds each row's system prompt.")] = None
    system_prompt: Annotated[str | None, about("The system prompt of every row that has none of its own.")] = None
    chat_template_kwargs: Annotated[dict[str, Any], about("Passed to the chat template, as `enable_thinking` is.")] = {}
    chat_template: Annotated[
        Name, about("`auto` (the adapter's, else the model's), `none` (plain text) or a Jinja file.")
    ] = "auto"
    template_date: Annotated[
        Name | None, about("The date that a chat template writes, as YYYY-MM-DD; the run's first day if unset.")
    ] = None
    prefill: Annotated[str | None, about("Text that opens every answer. Rewards see it; it is not trained on.")] = None
    difficulty_column: Annotated[Name | None, about("The column that names each prompt's tier.")] = None
    tier_order: Annotated[list[str], about("The tiers, easiest first.")] = []
    initial_tiers: Annotated[list[str], about("The tiers open at the start; the first if unset.")] = []
    tier_advance_threshold: Annotated[float, about("The mastery that open tiers need before the next opens.")] = 0.85
    tier_advance_quality_phase: Annotated[Count, about("The phase they must reach; at most the last.")] = 3


class GenerationConfig(Section, frozen=True, kw_only=True):
    """How completions are sampled."""

    temperature: Annotated[Positive, about("The sampling temperature.")] = 1.0
    top_p: Annotated[Rate, about("Sample from the likeliest tokens that hold this much probability.")] = 1.0
    top_k: Annotated[Natural, about("Sample from this many likeliest tokens; 0, -1 and `off` keep all.")] = 0
    min_p: Annotated[Share, about("Drop tokens less likely than this share of the likeliest.")] = 0.0
    max_tokens: Annotated[Count, about("The longest completion; in an episode, all that follows the prompt.")] = 4096
    max_turns: Annotated[Count, about("The most turns that the model takes in an [episode](turns.md).")] = 10
    max_turn_tokens: Annotated[Count | None, about("The longest of those turns; `max_tokens` if unset.")] = None
    max_observation_tokens: Annotated[Count, about("A longer observation or tool's result is cut.")] = 1024
    repetition_penalty: Annotated[Positive, about("Above 1, tokens already seen become less likely.")] = 1.0
    stop_token_ids: Annotated[Auto | list[Natural], about("Ids that end a completion; `auto` is the model's.")] = "auto"
    stop: Annotated[
        list[Name], about("Strings that end a completion. The token that completes one is the last, and is trained on.")
    ] = []
    skip_special_tokens: Annotated[
        bool, about("Cut every special token from the text that rewards see, not only stop and pad tokens.")
    ] = False
    max_logprobs: Annotated[Natural, about("vLLM's cap on log-probabilities a token; raised to fit `top_k`.")] = 5
    servers: Annotated[list[Name], about("The base URLs of [vLLM servers](servers.md) that do the sampling.")] = []
    server_timeout: Annotated[
        Positive, about("Seconds that a server may be silent, and that a run waits when none is left.")
    ] = 60.0
    max_staleness: Annotated[
        Auto | Annotated[int, Meta(ge=0, le=16)],
        about("How many steps old a token may be. `auto` [goes by the sampler](training.md#carried-rollouts)."),
    ] = "auto"
    lora_dropout_rate: Annotated[Decay, about("The share of each LoRA A matrix masked while sampling.")] = 0.0
    lora_dropout_anneal_steps: Annotated[Natural, about("The steps over which that share falls to 0.")] = 500

    @property
    def staleness(self) -> int:
        """As far as the config says. Where `auto` gives 0, an engine may still suggest more."""
        return int(bool(self.servers)) if self.max_staleness == "auto" else self.max_staleness


class AlgorithmConfig(Section, frozen=True, kw_only=True):
    """From scores to each token's advantage, and from advantages to the loss."""

    mode: Annotated[
        Literal["spo", "grpo"],
        about("SPO measures a score against earlier scores; GRPO against the other samples of the same prompt."),
    ] = "spo"
    loss_type: Annotated[
        Literal["grpo", "dr_grpo", "dapo", "cispo"],
        about("Token losses are averaged by sequence (`grpo`), over `max_tokens` (`dr_grpo`) or else by batch."),
    ] = "dapo"
    reward_aggregation: Annotated[
        Literal["auto", "sum_then_normalize", "normalize_then_sum"],
        about(
            "Train on the sum of the scores, or scale each alone; `auto` sums TRL's functions and all without spans."
        ),
    ] = "auto"
    reward_range: Annotated[
        Auto | tuple[float, float], about("The lowest and the highest reward; `auto` follows those of recent steps.")
    ] = "auto"
    scale_rewards: Annotated[
        Literal["auto", "group", "batch", "mean", "none"],
        about("What divides GRPO's advantages; `mean` is MaxRL. `auto` is `none` with `dr_grpo`, and else `group`."),
    ] = "auto"
    importance_sampling_level: Annotated[
        Literal["token", "sequence"], about("Each token has its own probability ratio, or its sequence's mean.")
    ] = "token"
    mask_truncated: Annotated[bool, about("Leave completions that reach `max_tokens` out of the loss.")] = False
    clip_ratio_low: Annotated[Share, about("The probability ratio is clipped at 1 minus this.")] = 0.2
    clip_ratio_high: Annotated[
        NonNegative,
        about("The ratio is clipped at 1 plus this. With `cispo` this is the cap itself, and under 1 means 5."),
    ] = 0.28
    step_qualities: Annotated[
        dict[Count, list[Name]], about("Each step's qualities; phase k trains steps 1 to k. Unset, all are step 1.")
    ] = {}
    step_region_map: Annotated[dict[Count, Count], about("Sends a step to another step's region.")] = {}
    credit: Annotated[
        Literal["auto", "spans", "regions", "sequence"], about("What decides the tokens that a quality owns.")
    ] = "auto"
    sequence_credit: Annotated[Share, about("The share of an owned token's advantage taken from the mean.")] = 0.3
    turn_credit: Annotated[
        Share, about("The share of an episode's advantage that moves to the turns that earned it; 0 treats all alike.")
    ] = 0.5
    segmenter: Annotated[
        Name, about("`uniform`, `qwen3_xml`, `label`, `hamiltonian`, `hif_json` or `module:function`.")
    ] = "uniform"
    use_fused_logprobs: Annotated[bool, about("Never hold the logits of all tokens at once.")] = True
    use_triton_logprobs: Annotated[bool, about("On CUDA, take log-probabilities through the Triton kernel.")] = True
    advantage_scale: Annotated[Positive, about("Multiplies every advantage.")] = 1.0
    min_completion_tokens: Annotated[Natural, about("A shorter completion fails and is pushed down.")] = 0
    spo_filter_threshold: Annotated[NonNegative, about("Skip rollouts whose advantages are all smaller.")] = 0.001
    llds_coef: Annotated[NonNegative, about("Penalises a fall in the likelihood of good completions.")] = 0.05
    llds_lag: Annotated[Natural, about("Measure that fall against the adapter of this many steps ago.")] = 0
    kl_coef: Annotated[NonNegative, about("The weight of the KL to the starting policy; alias `kl_cov_ratio`.")] = 0.0
    reference_policy_kl_type: Annotated[Literal["k1", "k2", "k3"], about("The KL estimator.")] = "k3"
    kl_think_multiplier: Annotated[NonNegative, about("Scales the KL in `THINK` regions.")] = 0.1
    kl_format_multiplier: Annotated[NonNegative, about("Scales the KL in `FORMAT` regions.")] = 2.0
    kl_step_multiplier: Annotated[NonNegative, about("Scales the KL in `STEP_<n>` regions.")] = 1.0
    lambda_return: Annotated[Decay, about("The share of credit that flows back from the next token.")] = 0.0
    length_penalty_coef: Annotated[NonNegative, about("Takes this times relative length off the advantage.")] = 0.0
    length_penalty_threshold: Annotated[float, about("The batch accuracy above which that penalty applies.")] = 0.5
    length_shaping: Annotated[
        Literal["off", "brevity_bonus", "gr3"],
        about("Scale scores by length: of correct completions (`brevity_bonus`), or of all (`gr3`)."),
    ] = "off"
    length_shaping_alpha: Annotated[NonNegative, about("The strength of `gr3`.")] = 0.33
    length_shaping_floor: Annotated[Share, about("`brevity_bonus` scales a correct answer by no less.")] = 0.0
    frontier_amplification: Annotated[NonNegative, about("Extra weight on qualities that block the next phase.")] = 2.0
    locked_credit: Annotated[
        NonNegative, about("The weight of locked qualities on the tokens after the active ones; 0 ignores them.")
    ] = 2.0
    attention_constrained_advantage: Annotated[
        bool, about("ERIC: damp the positive advantages of sure or early tokens.")
    ] = False
    attention_constraint_strength: Annotated[NonNegative, about("How strongly ERIC damps.")] = 1.0
    eric_mode: Annotated[
        Literal["entropy_position", "entropy", "position"],
        about("Whether ERIC damps sure tokens, early ones, or both."),
    ] = "entropy_position"
    attention_position_decay: Annotated[Auto | NonNegative, about("The exponent of ERIC's position term.")] = "auto"
    spo: SpoConfig = SpoConfig()
    grpo: GrpoConfig = GrpoConfig()
    label_segmenter: LabelSegmenterConfig = LabelSegmenterConfig()

    def __post_init__(self) -> None:
        if self.reward_range != "auto" and self.reward_range[0] >= self.reward_range[1]:
            raise UserError("algorithm.reward_range is the lowest reward and then a higher one, as in [0, 2.5].")


class TrainingConfig(Section, frozen=True, kw_only=True):
    """The optimizer, the schedule, phases, checkpoints and reward workers."""

    total_steps: Annotated[Count, about("The length of the run.")] = 800
    lr: Annotated[Auto | NonNegative, about("The peak learning rate; `auto` follows from the model and adapter.")] = (
        "auto"
    )
    warmup_steps: Annotated[Natural, about("The steps over which the learning rate rises.")] = 2
    warmup_ratio: Annotated[
        Share | None, about("The same as a share of `total_steps`, unless `warmup_steps` is set above 0 too.")
    ] = None
    lr_scheduler: Annotated[Literal["cosine", "linear", "constant"], about("Its course after warm-up.")] = "constant"
    optimizer: Annotated[
        Literal["auto", "adamw", "adamw8bit"], about("`auto` is `adamw8bit` on CUDA, and `adamw` elsewhere.")
    ] = "auto"
    weight_decay: Annotated[NonNegative, about("AdamW's decay of the trained weights, but for biases and norms.")] = 0.0
    adam_betas: Annotated[tuple[Decay, Decay], about("The decay of Adam's first and second moment.")] = (0.9, 0.999)
    updates_per_batch: Annotated[Count, about("Optimizer updates on each batch of completions.")] = 1
    gradient_accumulation_steps: Annotated[Count, about("Batches that make up one optimizer step.")] = 1
    micro_batch_tokens: Annotated[Auto | Count, about("The most tokens in one training pass.")] = "auto"
    activation_checkpointing: Annotated[Auto | bool, about("Recompute activations to save memory.")] = "auto"
    max_grad_norm: Annotated[Positive, about("The gradient's norm is clipped at this.")] = 1.0
    embedding_lr_ratio: Annotated[NonNegative, about("Scales the learning rate of `modules_to_save`.")] = 0.1
    save_freq: Annotated[Natural, about("Steps between checkpoints; 0 saves only at the end.")] = 50
    keep_checkpoints: Annotated[Count, about("How many of the newest checkpoints are kept, beside the best.")] = 3
    eval_freq: Annotated[
        Auto | Natural,
        about(
            "Steps between evaluations; `auto` is 25, or more for many held-out prompts. 0 is before and after only."
        ),
    ] = "auto"
    early_stop_patience: Annotated[
        Natural, about("Stop after this many evaluations in a row without a better held-out reward; 0 never does.")
    ] = 0
    perfect_reward: Annotated[
        float | None, about("The reward of a perfect answer. Unset, it is 1 for as long as rewards stay in [0, 1].")
    ] = None
    curriculum: Annotated[
        Literal["gated", "adaptive"],
        about("Skills and tiers are locked until their prerequisites are mastered, or are only drawn less often."),
    ] = "gated"
    mastery_threshold: Annotated[float, about("The mean score at which a tier enters its next phase.")] = 0.8
    quality_window_size: Annotated[Count, about("How many recent scores that mean is taken over.")] = 20
    stagnation_timeout: Annotated[Count, about("Steps in one phase before a tier is called stagnant.")] = 200
    plateau_window: Annotated[Count, about("The steps over which a plateau is measured.")] = 50
    plateau_threshold: Annotated[NonNegative, about("A smaller gain over that window is a plateau.")] = 0.02
    kv_cache_flush_freq: Annotated[
        Natural, about("Syncs between releases of the GPU memory that vLLM left cached; 0 is never.")
    ] = 50
    seed: Annotated[int, about("The seed of the whole run; -1 draws one and records it.", ge=-1)] = -1
    log_attention_patterns: Annotated[bool, about("Log attention entropy, collapse and fragmentation.")] = False
    attention_log_freq: Annotated[Count, about("Steps between those measurements.")] = 10
    reward_timeout: Annotated[Positive, about("Seconds that the reward may take over one completion.")] = 10.0
    reward_workers: Annotated[Auto | Count, about("Processes that run the reward.")] = "auto"
    reward_memory_gib: Annotated[Positive, about("The memory that each of them may use.")] = 4.0
    reward_concurrency: Annotated[Count, about("Calls of each async reward function in flight.")] = 64
    reward_retries: Annotated[Natural, about("Further tries of a call that raises, with growing pauses.")] = 0
    reward_on_timeout: Annotated[
        Annotated[float, Meta(ge=-1e9, le=1e9)] | None,
        about("The reward of a completion whose grading times out. Unset, it is an error and is not trained on."),
    ] = None


class LoraProConfig(Section, frozen=True, kw_only=True):
    """Adjusts LoRA's gradients so that the update follows that of full fine-tuning."""

    enabled: Annotated[bool, about("Use LoRA-Pro.")] = False
    variant: Annotated[
        Literal["low_memory", "full"], about("`full` keeps Adam's moments at the size of the base weights.")
    ] = "low_memory"
    beta1: Annotated[Decay, about("The decay of the first moment.")] = 0.9
    beta2: Annotated[Decay, about("The decay of the second moment.")] = 0.999
    grad_scale: Annotated[Positive, about("Multiplies the adjusted step.")] = 1.0
    grad_floor: Annotated[NonNegative, about("The least eigenvalue allowed for BᵀB and AAᵀ.")] = 1e-7


class LoggingConfig(Section, frozen=True, kw_only=True):
    """Where a run's records go."""

    output_dir: Annotated[Name, about("The run folder.")] = "output"
    mlflow_experiment: Annotated[Name, about("The MLflow experiment's name.")] = "qgre-training"
    mlflow_tracking_uri: Annotated[Name | None, about("An MLflow server; a store in the run folder if unset.")] = None
    metrics: Annotated[
        list[Name], about("Where metrics go: `console`, `mlflow`, `tensorboard`, `wandb` or `module:factory`.")
    ] = field(default_factory=lambda: ["console", "mlflow"])
    completion_dir: Annotated[Name | None, about("The completion log's folder; in the run folder if unset.")] = None
    checkpoint_dir: Annotated[Name | None, about("The checkpoints' folder; in the run folder if unset.")] = None
    log_freq: Annotated[Count, about("Steps between progress lines.")] = 5
    grad_log_freq: Annotated[Natural, about("Steps between measurements of the gradient; 0 is never.")] = 10


class Config(Section, frozen=True, kw_only=True):
    """Everything that a run is told."""

    reward: Annotated[
        Name | list[Name | RewardSpec] | None,
        about("A built-in task, `module:function`, `path.py:function`, or a list of them."),
    ] = None
    environment: Annotated[
        Name | None, about("A class that the model [plays against](turns.md), as `module:Class` or `path.py:Class`.")
    ] = None
    tools: Annotated[
        list[Name], about("[Functions that the model may call](turns.md), as `module:name` or `path.py:name`.")
    ] = []
    model: ModelConfig
    data: DataConfig = DataConfig()
    generation: GenerationConfig = GenerationConfig()
    algorithm: AlgorithmConfig = AlgorithmConfig()
    training: TrainingConfig = TrainingConfig()
    vprm: VprmConfig = VprmConfig()
    egrs: EgrsConfig = EgrsConfig()
    guidance: GuidanceConfig = GuidanceConfig()
    tutorial: TutorialConfig = TutorialConfig()
    lora_pro: LoraProConfig = LoraProConfig()
    logging: LoggingConfig = LoggingConfig()

    def __post_init__(self) -> None:
        if self.guidance.solution_column and self.has_turns:
            raise UserError("guidance.solution_column is for single answers. Remove it, or `tools` and `environment`.")

    @property
    def has_turns(self) -> bool:
        return bool(self.environment or self.tools)


def value_of(config: Config, key: str) -> Any:
    """What stands under a dotted key, such as `training.lr`."""
    return reduce(getattr, key.split("."), config)
