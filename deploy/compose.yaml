# A Temporal for helmflow, on PostgreSQL:
#   POSTGRES_PASSWORD=... docker compose -f deploy/compose.yaml up --detach
#   export TEMPORAL_ADDRESS=127.0.0.1:7233 HELMFLOW_UI_URL=http://127.0.0.1:8233
# It asks for no credentials, so give every worker a policy (docs/teams.md): without one, whoever
# reaches it has that worker's rights. With one they can still see and stop runs (docs/security.md).
# Set up TLS and authorization before you publish a port beyond 127.0.0.1.
name: helmflow

x-password: &password ${POSTGRES_PASSWORD:?choose a password for the database}
x-admin-tools: &admin-tools temporalio/admin-tools:${TEMPORAL_VERSION:-1.31.0}

services:
  postgres:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: *password
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that first sets up the files answers on a socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=temporal]
      interval: 2s
      retries: 60

  schema:
    image: *admin-tools
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      SQL_PLUGIN: postgres12
      SQL_HOST: postgres
      SQL_PORT: "5432"
      SQL_USER: temporal
      SQL_PASSWORD: *password
    entrypoint: [sh, -euc]
    command:
      - |
        migrate() {
          temporal-sql-tool --database "$$1" create-database
          temporal-sql-tool --database "$$1" setup-schema --version 0.0
          temporal-sql-tool --database "$$1" update-schema --schema-dir "/etc/temporal/schema/postgresql/v12/$$2/versioned"
        }
        migrate temporal temporal
        migrate temporal_visibility visibility

  temporal:
    image: temporalio/server:${TEMPORAL_VERSION:-1.31.0}
    restart: unless-stopped
    depends_on:
      schema: {condition: service_completed_successfully}
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: *password
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/dynamic.yaml
    configs:
      - {source: dynamic, target: /etc/temporal/dynamic.yaml}
    ports:
      - 127.0.0.1:7233:7233

  namespace:
    image: *admin-tools
    depends_on: [temporal]
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    volumes:
      - ./temporal-setup.sh:/temporal-setup.sh:ro
    entrypoint: [sh, /temporal-setup.sh]

  ui:
    image: temporalio/ui:${TEMPORAL_UI_VERSION:-2.55.0}
    restart: unless-stopped
    depends_on:
      namespace: {condition: service_completed_successfully}
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      # Signals from the browser need this cookie, and the page is plain HTTP.
      TEMPORAL_CSRF_COOKIE_INSECURE: "true"
    ports:
      - 127.0.0.1:8233:8080

configs:
  dynamic:
    content: |
      # A new search attribute is usable at once.
      system.forceSearchAttributesCacheRefreshOnRead:
        - value: true

volumes:
  postgres:
