#!/usr/bin/env bash
# Installs what the tests of Windows' programs need: Wine and Mono from Debian, and Windows' Python from conda-forge.
set -euo pipefail
prefix=$1/python # right inside .venv, it would take that environment for its own

if ! { command -v wine && command -v mcs && command -v x86_64-w64-mingw32-ld; } >/dev/null; then
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends wine64 wine binutils-mingw-w64-x86-64 \
        mono-mcs libmono-system-net-http4.0-cil libmono-system-runtime-serialization4.0-cil
fi
if [ ! -e "$prefix/python.exe" ]; then
    command -v micromamba >/dev/null || { echo "make test-slow needs micromamba, to install Windows' Python." >&2; exit 1; }
    micromamba create --quiet --yes --prefix "$prefix" --platform win-64 --override-channels --channel conda-forge python=3.11
    rm -r "$prefix/lib" # what micromamba laid out as for Linux, which Wine would take for Lib
fi

# Libraries written in Rust take random numbers from a DLL that Windows 10 has and Wine 8 lacks. This one forwards the call.
printf 'LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$1/bcryptprimitives.def"
x86_64-w64-mingw32-ld --shared --entry 0 -o "$prefix/bcryptprimitives.dll" "$1/bcryptprimitives.def"
