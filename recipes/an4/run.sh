#!/usr/bin/env bash
# AN4: 50 minutes of letters, numbers and dates. Settings are in ../presets/; see --help.
#
#   bash recipes/an4/run.sh --corpus DIR
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

run_recipe an4 "$@"
