"""Ready-made queries. Hinted rollouts are left out of scores, because they had help."""

from typing import NamedTuple


class NamedQuery(NamedTuple):
    about: str
    sql: str


def _in_bins(count: int) -> str:
    """Each run's steps in at most `count` equal stretches: `(step - 1) // width` numbers them."""
    return f"widths AS (SELECT run, ceil(max(step) / {count})::INTEGER AS width FROM rollouts GROUP BY run)"


NAMED = {
    "hardest": NamedQuery(
        "The 20 prompts of each run with the lowest mean reward",
        """
        WITH hardest AS (
            SELECT run, prompt_id, count(*) AS attempts, avg(reward) AS mean_reward, max(reward) AS best_reward,
                   max(rollout_id) AS rollout_id
            FROM rollouts WHERE error IS NULL AND NOT hinted GROUP BY run, prompt_id
            QUALIFY row_number() OVER (PARTITION BY run ORDER BY mean_reward, attempts DESC, prompt_id) <= 20
        )
        SELECT run, hardest.prompt_id, attempts, mean_reward, best_reward, prompt
        FROM rollouts JOIN hardest USING (run, rollout_id)
        ORDER BY run, mean_reward, attempts DESC, hardest.prompt_id
        """,
    ),
    "qualities": NamedQuery(
        "Each quality's mean score over time, in ten stretches of the run",
        f"""
        WITH {_in_bins(10)}, by_step AS (
            SELECT run, quality, step, sum(score) AS total, count(score) AS rollouts
            FROM scores ANTI JOIN (SELECT run, rollout_id FROM rollouts WHERE hinted) USING (run, rollout_id)
            GROUP BY ALL
        )
        SELECT run, quality, min(step) AS from_step, max(step) AS to_step, sum(total) / sum(rollouts) AS mean_score,
               sum(rollouts) AS rollouts
        FROM by_step JOIN widths USING (run) GROUP BY run, quality, (step - 1) // width ORDER BY run, quality, from_step
        """,
    ),
    "regressions": NamedQuery(
        "The 20 prompts of each run whose reward fell most between the first and second half of their visits",
        """
        WITH visits AS (
            SELECT run, prompt_id, step, avg(reward) AS reward, max(rollout_id) AS rollout_id
            FROM rollouts WHERE error IS NULL AND NOT hinted GROUP BY ALL
        ), halves AS (
            SELECT *, ntile(2) OVER (PARTITION BY run, prompt_id ORDER BY step) AS half FROM visits
        ), fallen AS (
            SELECT run, prompt_id, count(*) AS visits, max(rollout_id) AS rollout_id,
                   avg(reward) FILTER (half = 1) AS earlier, avg(reward) FILTER (half = 2) AS later
            FROM halves GROUP BY run, prompt_id HAVING later < earlier - 1e-9
            QUALIFY row_number() OVER (PARTITION BY run ORDER BY later - earlier, visits DESC, prompt_id) <= 20
        )
        SELECT run, fallen.prompt_id, visits, earlier, later, later - earlier AS change, prompt
        FROM rollouts JOIN fallen USING (run, rollout_id) ORDER BY run, change, visits DESC, fallen.prompt_id
        """,
    ),
    "truncation": NamedQuery(
        "How many completions ran into max_tokens over time, and what they scored",
        f"""
        WITH {_in_bins(10)}
        SELECT run, min(step) AS from_step, max(step) AS to_step,
               avg((finish_reason = 'length')::INTEGER) AS truncated, avg(tokens) AS mean_tokens,
               avg(reward) FILTER (finish_reason = 'length' AND NOT hinted) AS reward_truncated,
               avg(reward) FILTER (finish_reason <> 'length' AND NOT hinted) AS reward_finished
        FROM rollouts JOIN widths USING (run) GROUP BY run, (step - 1) // width ORDER BY run, from_step
        """,
    ),
    "errors": NamedQuery(
        "The reward function's failures, the most frequent first",
        """
        SELECT run, count(*) AS rollouts, min(step) AS first_step, max(step) AS last_step,
               min(rollout_id) AS example_id, error
        FROM rollouts WHERE error IS NOT NULL GROUP BY run, error ORDER BY 2 DESC, run, error
        """,
    ),
    "compare": NamedQuery(
        "Runs against each other: each score over the first and the last tenth of the steps that all have reached",
        """
        WITH shared AS (
            SELECT min(last) AS steps, ceil(min(last) / 10) AS tenth
            FROM (SELECT max(step) AS last FROM rollouts GROUP BY run)
        ), measured AS (
            SELECT run, step, 'reward' AS measure, reward AS score FROM rollouts WHERE NOT hinted
            UNION ALL
            SELECT run, step, quality, score
            FROM scores ANTI JOIN (SELECT run, rollout_id FROM rollouts WHERE hinted) USING (run, rollout_id)
            WHERE quality <> 'reward'
        ), by_step AS (
            SELECT measure, run, step, sum(score) AS total, count(score) AS n FROM measured GROUP BY ALL
        )
        SELECT measure, run, steps,
               sum(total) FILTER (step <= tenth) / sum(n) FILTER (step <= tenth) AS at_start,
               sum(total) FILTER (step > steps - tenth) / sum(n) FILTER (step > steps - tenth) AS at_end,
               at_end - max(at_end) OVER (PARTITION BY measure) AS behind_best
        FROM by_step, shared WHERE step <= steps GROUP BY measure, run, steps
        ORDER BY measure <> 'reward', measure, at_end DESC, run
        """,
    ),
    "heldout": NamedQuery(
        "Each run's latest held-out scores, beside the untrained model's",
        """
        SELECT run, step, subset, measure, untrained, mean, low, high, prompts
        FROM evals QUALIFY step = max(step) OVER (PARTITION BY run) ORDER BY run, subset, measure <> 'reward', measure
        """,
    ),
}
