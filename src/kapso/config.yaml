# A user's config is laid over this one, key by key.
default_mode: GENERIC

modes:
  GENERIC:
    search_strategy: {type: generic}
    coding_agent: {type: auto}
    other_agents: []  # more agents or models to share the budget with, as in {type: codex}
    context_manager: {type: kg_enriched}  # or plain: no wiki pages in the briefs
    knowledge_search: {type: null, enabled: true}  # null: what the index was made for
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
  max_iterations: 10  # experiments
  time_budget_minutes: null
  cost_budget: null  # dollars
  max_evaluations: null
  finalization_reserve_minutes: null  # null: what confirming the winner is expected to take

agents:
  deadline_minutes: 60  # for one experiment
  builtin:
    style: auto  # auto, one_reply or tools
    max_turns: 50  # model calls in one experiment, with tools
  tuner:
    evaluations: 30  # in one experiment, when max_evaluations is not set
  # By agent, as in claude_code: {path: /opt/claude, arguments: [--effort, high]}
  programs: {}

tools:
  # knowledge needs an index, bank needs lessons, and research needs the network and a way to search
  gates: [evaluate, history, repo_memory, notes, inbox, knowledge, bank, research]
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
  max_repeats: 30        # of each side, in one comparison; the final one may take 4 times as many
  max_slow_repeats: 3
  comparison_seconds: 60 # for one comparison; the final one may take 4 times as long
  worthwhile_gain: 0.02  # in a time or a size: `not_better` rules out a gain of this share
  screen_margin: 0.1     # how far behind the best, as a share, passes --screen-command

workspace:
  max_file_mb: 10  # a larger file that an agent leaves is not committed

# What agents and evaluations can reach. The flags of the same names add to the lists.
sandbox:
  enabled: true
  network: true
  allow_read: []
  allow_write: []
  pass_env: []  # names of secret variables that evaluations may see

# For each command that Kapso runs.
limits:
  memory_mb: null  # resident, for a whole process tree; null: most of the machine's
  processes: 2048
  output_mb: 256

# What one evaluation takes on a Ray cluster.
ray:
  cpus: 1
  gpus: 0
  resources: {}

# In the sections below, a `model` is provider:name, `none` to work without one, or null for the one
# that `auto` finds, short of the embedded one. Addresses and passwords may name ${VARIABLES}.
knowledge:
  search_type: kg_graph_search  # or kg_llm_navigation
  embedding_model: Xenova/all-MiniLM-L6-v2  # a Hugging Face name or a folder; null: full text alone
  rerank: false  # compare the best hits with the query word by word: slower
  pages_in_brief: 3
  model: null       # writes and merges pages, and walks the graph
  is_private: true  # of a staging repository under github_org
  store: embedded   # or postgres, or neo4j_weaviate
  postgres_url: ${KAPSO_POSTGRES_URL}
  neo4j_url: bolt://localhost:7687
  neo4j_user: neo4j
  neo4j_password: ${NEO4J_PASSWORD}
  weaviate_url: http://localhost:8080
  weaviate_grpc_port: 50051
  weaviate_api_key: null

research:
  model: null
  search: auto       # or searxng, provider, agent or keyless
  searxng_url: null  # null: SEARXNG_URL, if that is set
  allow_hosts: []    # hosts with private addresses whose pages may be read
  max_page_mb: 5     # for each page
  fetch_seconds: 20

learning:
  bank:
    local_path: ~/.kapso/bank
  serving:
    enabled: true
    cards_in_brief: 3
  update_crew:
    default_version: v1  # selects the prompts
    model: null  # words and merges cards; it never prices them

deployment:
  coding_agent: auto  # writes the adapter, if the solution has no entry point
  model: null
  host: 127.0.0.1     # any other needs a token
  port: 0             # 0: a free one
  timeout_seconds: 300  # of one call
  start_seconds: 600
  docker:
    base_image: null  # null: python:X.Y-slim, for the solution's version of Python
  modal:
    gpu: null
    secrets: []       # names of secrets in your Modal account
    environment: null

status_dir: ~/.kapso/status  # of operations other than campaigns
