#!/usr/bin/env bash
# Install this checkout of skillbench on a GitHub runner, with the engine that the lock names.
set -euo pipefail

if [ "$RUNNER_OS" = Linux ] && ! command -v bwrap >/dev/null; then
  sudo apt-get update -qq && sudo apt-get install -y -qq bubblewrap
fi
if [ "$RUNNER_OS" = Linux ] && [ "$RUNNER_ENVIRONMENT" = github-hosted ]; then
  # Ubuntu withholds the user namespaces that the sandbox needs. This machine is thrown away.
  sudo sysctl -qew kernel.apparmor_restrict_unprivileged_userns=0
fi

engine=
if [ -f .bench/lock.toml ]; then
  engine=$(sed -n '/^engine = /{s/.*llama-cpp-python \([0-9.]*\).*/\1/p;q;}' .bench/lock.toml)
fi
cache=$HOME/.cache/skillbench venv=$RUNNER_TEMP/skillbench-venv
"$PYTHON" -m venv "$venv"
settings=$(cd "$GITHUB_ACTION_PATH/.." && pwd)/skillbench/data/engine.cmake
SKBUILD_CMAKE_DEFINE="CMAKE_PROJECT_llama_cpp_INCLUDE=$settings" "$venv/bin/pip" install --quiet \
  --cache-dir "$cache/pip" "$GITHUB_ACTION_PATH/.." "llama-cpp-python${engine:+==$engine}"

mkdir -p "$venv/only" && ln -sf "$venv/bin/skillbench" "$venv/only/"
echo "$venv/only" >>"$GITHUB_PATH"
echo "SKILLBENCH_CACHE=$cache" >>"$GITHUB_ENV"
