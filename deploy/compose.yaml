# The service, two workers, PostgreSQL and Redis on one host. docs/operations.md has the steps.
name: sepsis-cds

x-sepsis-cds: &sepsis-cds
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    SEPSIS_CDS_CONFIG: /etc/sepsis-cds/settings.toml
    SEPSIS_CDS_DATABASE_URL: postgresql://sepsis_cds:${POSTGRES_PASSWORD:?set it in deploy/.env}@postgres/sepsis_cds
    SEPSIS_CDS_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in deploy/.env}@redis:6379/0
  volumes:
    - ./settings.toml:/etc/sepsis-cds/settings.toml:ro
  secrets:
    - source: client-key
      target: /etc/sepsis-cds-keys/client.pem
  networks: [default, stores]
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_started }
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s
  restart: unless-stopped

services:
  service:
    <<: *sepsis-cds
    command: [serve]
    ports: ["127.0.0.1:8080:8080"] # for the proxy that ends TLS
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8080/ready")
      interval: 15s
      timeout: 10s
      start_period: 60s

  worker:
    <<: *sepsis-cds
    command: [worker]
    deploy: { replicas: 2 }

  postgres:
    image: postgres:15-bookworm
    environment:
      POSTGRES_USER: sepsis_cds
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes: ["database:/var/lib/postgresql/data"]
    networks: [stores]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=sepsis_cds]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  redis:
    image: redis:7.2-bookworm
    # Nothing in the queue needs to outlive a restart.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in deploy/.env}"]
    networks: [stores]
    restart: unless-stopped

networks:
  stores: { internal: true }

secrets:
  client-key: { file: ./client.pem }

volumes:
  database:
