name: tpgsr

x-service: &service
  restart: unless-stopped
  stop_grace_period: 20s  # Without a value, Podman sends SIGKILL immediately.
  logging: {driver: json-file, options: {max-size: 20m, max-file: "5"}}  # The default does not rotate.

x-unprivileged: &unprivileged
  <<: *service
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  stop_grace_period: ${TPGSR_TIMEOUT_SECONDS:-30}s10s  # The request deadline plus 10 seconds, so that a stop can drain.

# A variable without a value is taken from the shell or from .env, and otherwise stays unset.
x-settings: &settings
  TPGSR_BROKER: redis://redis:6379/0
  TPGSR_LOG_LEVEL:
  TPGSR_DEVICE:
  TPGSR_PRECISION:
  TPGSR_THREADS:
  TPGSR_PROCESSES:
  TPGSR_TIMEOUT_SECONDS:
  TPGSR_CORS_ORIGINS:
  TPGSR_KEEP_ALIVE_SECONDS:
  TPGSR_HEADER_TIMEOUT_SECONDS:
  TPGSR_MAX_BATCH_CROPS:
  TPGSR_MAX_QUEUE_CROPS:
  TPGSR_MAX_BODY_BYTES:
  TPGSR_MAX_BUFFERED_BYTES:
  TPGSR_MAX_CROPS:
  TPGSR_MAX_REQUEST_PIXELS:
  TPGSR_MAX_REQUEST_OUTPUT_PIXELS:
  TPGSR_MAX_JOB_CROPS:
  TPGSR_MAX_JOB_STORE_BYTES:
  TPGSR_JOB_TTL_SECONDS:

# Compose stops a service before its dependencies: proxy, gateway, worker, Redis. Requests in flight complete.
services:
  proxy:
    <<: *unprivileged
    image: haproxy:3.2-alpine
    stop_signal: SIGUSR1  # HAProxy's graceful stop.
    volumes: [./docker/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro]
    ports: ["127.0.0.1:${TPGSR_PORT:-8000}:8000"]
    depends_on: [gateway]

  gateway:
    <<: *unprivileged
    build:
      context: .
      dockerfile: docker/Dockerfile
      target: gateway
      args: [BASE_IMAGE]
    init: true
    environment:
      <<: *settings
      TPGSR_API_KEYS:
    volumes: [models:/models]
    depends_on:
      redis: {condition: service_healthy}
      worker: {condition: service_started}

  worker:
    <<: *unprivileged
    build:
      context: .
      dockerfile: docker/Dockerfile
      target: worker
      args: [BASE_IMAGE, TORCH_INDEX]
    init: true
    environment: *settings
    volumes: [models:/models]
    depends_on:
      redis: {condition: service_healthy}

  redis:
    <<: *service
    image: redis:7.4-alpine
    command: [redis-server, /etc/redis.conf]
    volumes: [redis:/data, ./docker/redis.conf:/etc/redis.conf:ro]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 10s

  # Deleted and expired images stay in the append-only file until it is rewritten. This does so every 10 minutes.
  redis-compactor:
    <<: *service
    image: redis:7.4-alpine
    command: [redis-cli, -h, redis, -r, "-1", -i, "600", bgrewriteaof]
    init: true
    user: redis
    depends_on:
      redis: {condition: service_healthy}

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    volumes:
      - ./docker/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./docker/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    <<: *service
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/tpgsr/dashboard.json
    volumes:
      - ./docker/grafana/datasource.yml:/etc/grafana/provisioning/datasources/tpgsr.yml:ro
      - ./docker/grafana/provider.yml:/etc/grafana/provisioning/dashboards/tpgsr.yml:ro
      - ./docker/grafana/dashboard.json:/etc/tpgsr/dashboard.json:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  models:
  redis:
  prometheus:
