#!/usr/bin/env bash
# LibriSpeech, from audio and text to a scored model. Settings are in ../presets/; see --help.
#
#   bash recipes/librispeech/run.sh                     the bundled synthetic sample, offline
#   bash recipes/librispeech/run.sh --download mini     5 hours of real speech; or 100, or 960
#   bash recipes/librispeech/run.sh --corpus DIR        a copy that is on disk
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

run_recipe librispeech "$@"
