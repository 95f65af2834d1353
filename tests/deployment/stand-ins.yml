# Replaces only the images of docker-compose.yml, with those that run.sh builds.
services:
  proxy: {image: localhost/stand-in-haproxy}
  gateway: {image: localhost/tpgsr-test-gateway}
  worker: {image: localhost/tpgsr-test-worker}
  redis: {image: localhost/stand-in-redis}
  redis-compactor: {image: localhost/stand-in-redis}
  prometheus: {image: localhost/stand-in-prometheus}
  grafana: {profiles: [not-started]}  # Debian has no Grafana package.
