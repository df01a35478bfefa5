#!/bin/sh
# Runs the converter's tests beside PyPI's newest PyTorch and transformers, and beside the oldest that the manual names.
# Each gets a virtual environment under build/, with a link to the modelrun that is on the path. VERSIONS chooses
# among them, and the arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
package=$(python -c 'import modelrun; print(modelrun.__path__[0])')
status=0
for version in ${VERSIONS:-newest oldest}; do
  case $version in
    newest) libraries="torch transformers timm" ;;
    oldest) libraries="torch==2.10.0 transformers==5.17.0 timm==1.0.27" ;;
    *) echo "VERSIONS may hold newest and oldest, not $version" >&2 && exit 2 ;;
  esac
  venv=$PWD/build/torch-$version
  [ -x "$venv/bin/pip" ] || python -m venv "$venv"
  # shellcheck disable=SC2086
  "$venv/bin/python" -m pip install --quiet --upgrade --no-compile $libraries torchvision pillow pytest hypothesis
  ln -sfn "$package" "$("$venv/bin/python" -c 'import site; print(site.getsitepackages()[0])')/modelrun"
  sed "s|@Python_EXECUTABLE@|$venv/bin/python|; s|@module@|modelrun.converter|" tools/python/command.in \
    >"$venv/bin/modelrun-convert"
  chmod +x "$venv/bin/modelrun-convert"
  "$venv/bin/python" -m pip list | grep -E '^(torch|transformers) '
  PATH="$venv/bin:$PATH" python -m pytest -q tests/tools/python/converter tests/tools/python/pretrained \
    --ignore tests/tools/python/pretrained/test_hub.py "$@" || status=1
done
exit $status
