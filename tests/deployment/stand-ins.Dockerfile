# Debian's builds, with the user, paths and default command of the official images.
FROM localhost/stand-in-debian AS servers
RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends haproxy prometheus redis-server \
    && install -d -o redis /data && install -d -o nobody /prometheus

FROM servers AS redis
USER redis
WORKDIR /data

FROM servers AS haproxy
USER haproxy
CMD ["haproxy", "-W", "-db", "-f", "/usr/local/etc/haproxy/haproxy.cfg"]

FROM servers AS prometheus
USER nobody
CMD ["prometheus", "--config.file=/etc/prometheus/prometheus.yml", "--storage.tsdb.path=/prometheus"]
