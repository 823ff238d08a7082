# A user's config is laid over this one, key by key.
default_mode: GENERIC

modes:
  GENERIC:
    search_strategy: {type: generic}
    coding_agent: {type: auto}
    other_agents: []  # more agents or models to share the budget with, as in {type: codex}
    workers: 2
    audit: true  # a model reads the winner's diff for gaming
    judge: true  # a model may judge a goal that has no number
  MINIMAL:
    search_strategy: {type: linear}
    coding_agent: {type: auto}
    workers: 1
    audit: false
    judge: true
  TREE_SEARCH:
    search_strategy: {type: benchmark_tree_search}
    coding_agent: {type: auto}
    workers: 2
    audit: true
    judge: true
  SCORED:
    search_strategy: {type: generic}
    coding_agent: {type: auto}
    workers: 2
    audit: false
    judge: false

budget:
  max_iterations: 10
  time_budget_minutes: null
  cost_budget: null
  max_evaluations: null
  finalization_reserve_minutes: null  # null: what confirming the winner is expected to take

agents:
  deadline_minutes: 60
  builtin:
    style: auto  # auto, one_reply or tools
    max_turns: 50
  tuner:
    evaluations: 30  # in one experiment, when max_evaluations is not set
  # By agent, as in claude_code: {path: /opt/claude, arguments: [--effort, high]}
  programs: {}

tools:
  gates: [evaluate, history, repo_memory, notes, inbox]
  # Outside MCP servers by name: {command: ..., args: [...], env: {...}} or {url: ..., headers: {...}}
  servers: {}

models:
  # What `auto` asks for, by provider.
  defaults:
    anthropic: claude-sonnet-5-6
    openai: gpt-6.2-sol
    google: gemini-3.8-flash
    local: unsloth/Qwen3-4B-Instruct-2507-GGUF
  # By model, as in "openai:my-model": {input_price: 0.5, output_price: 2, context_tokens: 32768}
  overrides: {}

evaluation:
  timeout_seconds: null  # null: a generous multiple of the baseline's duration
  slow_seconds: 60       # above this, only the finalists are run again
  max_repeats: 30        # of each side, in one comparison
  max_slow_repeats: 3
  screen_margin: 0.1     # how far behind the best, as a share, passes --screen-command

workspace:
  max_file_mb: 10  # a larger file that an agent leaves is not committed

sandbox:
  enabled: true
  network: true
  allow_read: []
  allow_write: []
  pass_env: []

limits:
  memory_mb: null  # resident, for a whole process tree; null: most of the machine's
  processes: 2048
  output_mb: 256

# What one evaluation takes on a Ray cluster.
ray:
  cpus: 1
  gpus: 0
  resources: {}
