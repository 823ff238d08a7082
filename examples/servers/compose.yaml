# Servers for a knowledge index, on this machine alone. See docs/reference/knowledge.md.
#
#   export KAPSO_SERVER_PASSWORD=...      # eight or more letters and digits
#   docker compose --profile postgres up -d
#   docker compose --profile neo4j_weaviate up -d
services:
  postgres:
    profiles: [postgres]
    image: pgvector/pgvector:pg18
    environment:
      POSTGRES_USER: kapso
      POSTGRES_PASSWORD: ${KAPSO_SERVER_PASSWORD:?choose a password}
    shm_size: 512mb  # indexes are built in shared memory
    ports: ["127.0.0.1:5432:5432"]
    volumes: [postgres:/var/lib/postgresql]

  neo4j:
    profiles: [neo4j_weaviate]
    image: neo4j:5.26
    environment:
      NEO4J_AUTH: neo4j/${KAPSO_SERVER_PASSWORD:?choose a password}
    ports: ["127.0.0.1:7687:7687", "127.0.0.1:7474:7474"]
    volumes: [neo4j:/data]

  weaviate:
    profiles: [neo4j_weaviate]
    image: cr.weaviate.io/semitechnologies/weaviate:1.40.3
    environment:
      AUTHENTICATION_ANONYMOUS_ACCESS_ENABLED: "true"
      PERSISTENCE_DATA_PATH: /var/lib/weaviate
      CLUSTER_HOSTNAME: node1
      DISABLE_TELEMETRY: "true"
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:50051:50051"]
    volumes: [weaviate:/var/lib/weaviate]

volumes:
  postgres:
  neo4j:
  weaviate:
