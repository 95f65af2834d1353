#!/usr/bin/env bash
# Builds local substitutes for the images that docker-compose.yml pulls, so that the deployment runs without a registry.
# Usage: build-stand-ins.sh PYTHON_PREFIX    Needs root, debootstrap and podman. An existing image is not rebuilt.
set -euo pipefail
python_prefix=$1

if ! podman image exists localhost/stand-in-debian; then
    root_directory=$(mktemp -d)
    trap 'rm -rf --one-file-system "$root_directory"' EXIT
    debootstrap --variant=minbase --include=ca-certificates bookworm "$root_directory"
    chmod 755 "$root_directory"
    # pip then trusts the same package mirrors as the host.
    cp /etc/ssl/certs/ca-certificates.crt "$root_directory/etc/ssl/certs/"
    cp -a "$python_prefix/." "$root_directory/usr/local/"
    ln -sf python3 "$root_directory/usr/local/bin/python"
    tar -C "$root_directory" -c . | podman import --change ENV=PATH=/usr/local/bin:/usr/sbin:/usr/bin - localhost/stand-in-debian
fi

for target in redis haproxy prometheus; do
    podman image exists "localhost/stand-in-$target" ||
        podman build --format docker --network host --pull=never --target "$target" --tag "localhost/stand-in-$target" \
            --file "$(dirname "$0")/stand-ins.Dockerfile" "$(dirname "$0")"
done
