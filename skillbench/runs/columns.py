"""The columns of a run's CSV. New ones go at the end."""

COLUMNS = (
    *("task_id", "arm", "repeat", "outcome", "score", "failure_mode", "detail"),
    *("run_id", "started_at", "kind", "commit", "model", "agent", "skills", "seed"),
    *("temperature", "context", "max_tokens", "thinking_tokens", "engine", "backend", "sandbox"),
    *("task_sha256", "model_sha256", "pin_sha256", "agent_sha256", "skills_sha256"),
    *("prompt_tokens", "output_tokens", "seconds", "grade_seconds", "tool_sequence", "skill_in"),
    *("targets", "targets_passed", "regression_scope", "output_sha256", "cached", "fix_bits"),
    *("skills_offered", "skills_loaded", "task_skills", "variant_of", "ablated"),
    *("judge", "judge_sha256", "judge_check", "checks", "variant", "setback", "trial_id"),
    *("fix_bits_sha256", "pinned", "agent_version"),
)
