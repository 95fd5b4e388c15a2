#!/usr/bin/env bash
# Your own corpus. It takes the preset nearest in size; see --help.
#
#   bash recipes/custom/run.sh --train X [--dev X] [--test X] [--lexicon F] [--lm-text F]
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

run_recipe custom "$@"
