#!/usr/bin/env bash
# AN4: 50 minutes of letters, numbers and dates. Settings are in conf/; see --help.
#
#   bash recipes/an4/run.sh --corpus DIR
set -euo pipefail
recipes=$(dirname "${BASH_SOURCE[0]}")/..
source "$recipes/common.sh"

configure an4 "$@"
source "$recipes/stages.sh"
