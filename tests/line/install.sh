#!/usr/bin/env bash
# Installs what the Windows test runs: Wine from Debian, and Windows' Python from conda-forge.
set -euo pipefail
prefix=$1/python # right inside .venv, it would take that environment for its own

if ! command -v wine >/dev/null; then
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends wine64 wine
fi
if [ ! -e "$prefix/python.exe" ]; then
    command -v micromamba >/dev/null || { echo "make test-slow needs micromamba, to install Windows' Python." >&2; exit 1; }
    micromamba create --quiet --yes --prefix "$prefix" --platform win-64 --override-channels --channel conda-forge python=3.11
    rm -r "$prefix/lib" # what micromamba laid out as for Linux, which Wine would take for Lib
fi
