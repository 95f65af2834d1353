#!/usr/bin/env bash
# Builds both images on a stand-in base, and runs test_compose.py against them. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/../.."
export CONTAINERS_CONF=$PWD/tests/deployment/containers.conf

tests/deployment/build-stand-ins.sh "$(.venv/bin/python -c 'import sys; print(sys.base_prefix)')"
for target in gateway worker; do
    # The OCI format has no HEALTHCHECK.
    podman build --format docker --network host --pull=never --layers --file docker/Dockerfile \
        --target "$target" --tag "localhost/tpgsr-test-$target" \
        --build-arg BASE_IMAGE=localhost/stand-in-debian ${TORCH_INDEX:+--build-arg "TORCH_INDEX=$TORCH_INDEX"} .
done

# In its own network namespace, the deployment takes none of the host's ports and cannot download anything.
exec unshare --net bash -c 'ip link set lo up && exec .venv/bin/pytest -m compose tests/deployment "$@"' pytest "$@"
