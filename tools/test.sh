#!/usr/bin/env bash
# Runs the tests, in the active environment if it has what they need and otherwise in .venv.
# Arguments go to pytest: `-m slow` runs the long tests.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
use_environment test
cd "$checkout"
exec "$ASR_PYTHON" -m pytest "$@"
