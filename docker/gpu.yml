# GPU workers: docker compose -f docker-compose.yml -f docker/gpu.yml up --build
services:
  worker:
    image: tpgsr-worker-gpu
    build:
      args:
        TORCH_INDEX: https://pypi.org/simple  # PyPI's Linux build is the CUDA one.
    environment:
      TPGSR_DEVICE: cuda:0
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
