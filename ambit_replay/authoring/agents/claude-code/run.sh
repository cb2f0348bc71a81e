# Starts Claude Code, unattended, on the case's task.
set -eu

model=${AMBIT_MODEL#*/}
# Subagents and summaries would otherwise go to other models than the one under test.
export ANTHROPIC_DEFAULT_HAIKU_MODEL=$model ANTHROPIC_DEFAULT_SONNET_MODEL=$model
export ANTHROPIC_DEFAULT_OPUS_MODEL=$model CLAUDE_CODE_SUBAGENT_MODEL=$model
# There is no network for updates and telemetry, and the gateway has already retried whatever can be retried.
export CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 CLAUDE_CODE_MAX_RETRIES=0
# Without this, it refuses to skip its questions in a case where the candidate is root.
export IS_SANDBOX=1

exec /opt/candidate/lib/python3.12/site-packages/claude_agent_sdk/_bundled/claude \
    --print --model "$model" --dangerously-skip-permissions --disallowedTools WebSearch WebFetch \
    </input/task.md >/output/answer.md
