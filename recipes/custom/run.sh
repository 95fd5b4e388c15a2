#!/usr/bin/env bash
# Your own corpus. It takes the settings of the recipe nearest in size; see --help.
#
#   bash recipes/custom/run.sh --train X [--dev X] [--test X] [--lexicon F] [--lm-text F]
set -euo pipefail
recipes=$(dirname "${BASH_SOURCE[0]}")/..
source "$recipes/common.sh"

configure custom "$@"
source "$recipes/stages.sh"
