# Sourced by the recipes and the tests. Leaves a `python` on PATH that can run this checkout:
# the active one if it has every dependency, and otherwise .venv, which is made on first use.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# use_environment [EXTRA]: also require that extra of setup.cfg.
use_environment() {
  local venv=$checkout/.venv candidate
  export PYTHONPATH=$checkout${PYTHONPATH:+:$PYTHONPATH}
  for candidate in python python3 "$venv/bin/python"; do
    if "$candidate" "$checkout/tools/check_environment.py" "$@" 2>/dev/null; then
      ASR_PYTHON=$(command -v "$candidate")
      return
    fi
  done
  if [[ ! -x $venv/bin/pip ]]; then
    for candidate in python3 python python3.{13,12,11} ""; do
      "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
    done
    [[ $candidate ]] || { echo "error: no Python 3.11 or later on PATH; install one" >&2; exit 1; }
    "$candidate" -m venv "$venv" >&2 ||
      { echo "error: cannot make $venv; on Debian or Ubuntu, install python3-venv" >&2; exit 1; }
  fi
  echo "installing asr and its dependencies in $venv; this happens once" >&2
  PYTHONPATH= "$venv/bin/python" -m pip install --editable "$checkout${1:+[$1]}" >&2 ||
    { echo "error: pip failed; correct what it reports above, and rerun" >&2; exit 1; }
  ASR_PYTHON=$venv/bin/python
}

say_how_to_activate() {
  if [[ $ASR_PYTHON == "$checkout"/.venv/* && ${VIRTUAL_ENV-} != "$checkout/.venv" ]]; then
    printf '\nTo use python -m asr.train and python -m asr.decode: source %q\n' \
      "${checkout/#"$PWD"/.}/.venv/bin/activate" >&2
  fi
}
