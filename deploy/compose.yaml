# One machine: PostgreSQL and `prism up`, with Redis and workers under `--profile workers`.
# The Dagster UI has no login, so it stays on the container's loopback. See docs/deploy.md.
name: prism

x-prism: &prism
  image: prism
  pull_policy: never
  restart: unless-stopped
  env_file: prism.env
  volumes:
    - state:/var/lib/prism
    # A folder, so that a new secret needs only its file and a line in prism.env.
    - ./secrets:/run/secrets/prism:ro
  networks: [default, private]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 1m

services:
  prism:
    <<: *prism
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [prism, up, --host, 0.0.0.0]
    ports: ["8092:8092"]
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      test: [CMD, curl, -fsS, "http://127.0.0.1:8092/health"]
      start_period: 5m # the corpus is hashed first

  postgres:
    image: postgres:17
    restart: unless-stopped
    # Each Dagster run opens connections of its own, for Dagster and for the store.
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: prism
      POSTGRES_PASSWORD_FILE: /run/secrets/postgres_password
    secrets: [postgres_password]
    volumes: ["database:/var/lib/postgresql/data"]
    networks: [private]
    healthcheck:
      # Over TCP, since the server that sets up a new database listens on a socket only.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, prism]
      interval: 5s
      retries: 24

  redis:
    profiles: [workers]
    image: redis:7
    restart: unless-stopped
    user: "65532:65532" # who owns the secrets
    command: [redis-server, /run/secrets/redis_conf, --save, ""]
    secrets: [redis_conf]
    networks: [private]

  worker:
    <<: *prism
    profiles: [workers]
    command: [prism, worker]
    deploy: { replicas: 2 }
    depends_on:
      prism: { condition: service_healthy }
      redis: { condition: service_started }

secrets:
  postgres_password: { file: ./secrets/postgres_password }
  redis_conf: { file: ./secrets/redis_conf }

networks:
  private: { internal: true }

volumes:
  state:
  database:
