#!/bin/sh
# Runs Python with TRL laid over the project's environment, which stays as it is:
#     scripts/with_trl.sh -m pytest -m long tests/contracts/test_against_trl.py
set -eu
cd "$(dirname "$0")/.."
venv=.venv-trl

if [ ! -e $venv/.installed ]; then
    packages='import sysconfig; print(sysconfig.get_path("purelib"))'
    .venv/bin/python -m venv $venv
    echo "import site; site.addsitedir('$(.venv/bin/python -c "$packages")')" > "$($venv/bin/python -c "$packages")/qgre.pth"
    $venv/bin/python -m pip install --quiet trl==1.20.0
    touch $venv/.installed
fi
exec $venv/bin/python "$@"
