# Targets: gateway (no PyTorch) and worker. Dependencies precede the source, so a source change rebuilds only the last layers.

# A Debian-based image with `python` 3.14 or later.
ARG BASE_IMAGE=python:3.14-slim

FROM ${BASE_IMAGE} AS base
RUN python -m venv /opt/tpgsr && useradd --uid 10001 --create-home tpgsr && install -d -o tpgsr /models /cache
ENV PATH=/opt/tpgsr/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1

# What pip needs to resolve the dependencies. Empty files replace those that do not affect the result.
FROM base AS metadata
WORKDIR /src
COPY pyproject.toml constraints.txt ./
RUN mkdir model service training && touch README.md LICENSE NOTICE && grep '^torch==' constraints.txt > /torch.txt

FROM base AS package
WORKDIR /src
COPY . .
RUN pip install --no-deps --root /staging .

FROM base AS gateway
COPY --from=metadata /src /src
RUN pip install --only-deps --constraint /src/constraints.txt /src
COPY --from=package /staging/opt/tpgsr /opt/tpgsr
ENV TPGSR_HOST=0.0.0.0 TPGSR_MODELS=/models
USER 10001
VOLUME /models
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s \
    CMD ["python", "-c", "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/healthz')"]
ENTRYPOINT ["tpgsr"]
CMD ["serve"]

FROM base AS worker
# The default index has PyTorch's CPU build. docker/gpu.yml selects the CUDA build.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY --from=metadata /torch.txt /torch.txt
RUN pip install --index-url "$TORCH_INDEX" --requirement /torch.txt
COPY --from=metadata /src /src
RUN pip install --only-deps --constraint /src/constraints.txt "/src[torch,detect]"
COPY --from=package /staging/opt/tpgsr /opt/tpgsr
ENV XDG_CACHE_HOME=/cache NUMBA_CACHE_DIR=/cache/numba
USER 10001
# Fills /cache with the converted bundled model and the compiled decoder, so that the first start is fast.
RUN python -c "from tpgsr.model import Pipeline; Pipeline(device='cpu').warm_up()"
ENV TPGSR_HOST=0.0.0.0 TPGSR_MODELS=/models TPGSR_METRICS_PORT=9100
VOLUME /models
EXPOSE 9100
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "from urllib.request import urlopen; assert b'tpgsr_consuming 1' in urlopen('http://127.0.0.1:9100').read()"]
ENTRYPOINT ["tpgsr"]
CMD ["worker"]
