#!/usr/bin/env bash
# Usage: poc/run.sh SITES --out DIR [--job JOB] [--set KEY=VALUE]... [--no-code] [--stay-up]
# Provisions a deployment on this machine, submits through the admin console, waits and stops.
set -euo pipefail
checkout="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
if ! fedlv="$(command -v fedlv)"; then
  make --no-print-directory -C "$checkout" install
  fedlv="$checkout/.venv/bin/fedlv"
fi
exec "$fedlv" poc "$@"
