#!/usr/bin/env bash
# Installs what the team stack's tests start: PostgreSQL from Debian, SeaweedFS and Compose from conda-forge.
set -euo pipefail
prefix=$1

if ! compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null && ! command -v initdb >/dev/null; then
    apt-get update -qq
    apt-get install -y -qq postgresql
fi
if [ ! -x "$prefix/bin/weed" ]; then
    command -v micromamba >/dev/null || { echo "make test-stack needs micromamba, to install SeaweedFS." >&2; exit 1; }
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge seaweedfs docker-compose
fi
