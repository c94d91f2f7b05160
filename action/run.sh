#!/usr/bin/env bash
# The action's work, which runs in any CI that has skillbench. It exits as `skillbench gate` does.
set -euo pipefail
: "${MODE:=gate}" "${BASELINE:=.bench/baseline.json}" "${OUT:=results}"
mkdir -p "$OUT"
echo "## skillbench: stopped before a verdict. The job's log says why." >"$OUT/summary.md"
trap 'cat "$OUT/summary.md" >>"${GITHUB_STEP_SUMMARY:-/dev/null}"' EXIT

# Split flags as a shell would, quotes included, but run nothing that is in them.
words() { xargs -r printf '%s\0' <<<"$1"; }
words "${SCORE_ARGS:-}" >/dev/null && words "${GATE_ARGS:-}" >/dev/null || exit 2
mapfile -d '' score_args < <(words "${SCORE_ARGS:-}")
mapfile -d '' gate_args < <(words "${GATE_ARGS:-}")
if [ -n "${MAX_BITS_GROWTH:-}" ]; then
  score_args+=(--fix-bits)
  gate_args+=(--max-bits-growth "$MAX_BITS_GROWTH")
fi

if [ "$(git rev-parse --is-shallow-repository 2>/dev/null)" = true ]; then
  git fetch --quiet --unshallow || exit 2 # mined tasks name old commits
fi
[ ! -f .bench/lock.toml ] || skillbench pin --check || exit 3

status=0
case $MODE in
gate)
  skillbench score --baseline "$BASELINE" --budget none --out "$OUT" "${score_args[@]}" | tee "$OUT/log.txt"
  csv=$(tail -n 1 "$OUT/log.txt")
  skillbench gate "$csv" --baseline "$BASELINE" --markdown "$OUT/summary.md" \
    --junit "$OUT/junit.xml" --svg "$OUT/gauge.svg" "${gate_args[@]}" || status=$?
  ;;
record)
  # With mutants, a whole suite can outlast a job's time limit. A --budget in SCORE_ARGS wins.
  skillbench noise --budget 2h --out "$OUT" "${score_args[@]}" | tee "$OUT/log.txt"
  csv=$(tail -n 1 "$OUT/log.txt")
  skillbench baseline "$csv" --out "$BASELINE"
  cp "$BASELINE" "$OUT/baseline.json"
  echo "Recorded a baseline. Commit baseline.json, from this run's artifact, as $BASELINE." >"$OUT/summary.md"
  ;;
*)
  echo "The mode must be gate or record, not $MODE." >&2
  exit 2
  ;;
esac

skillbench report "$csv" --out "$OUT/report.html" || true # the verdict stands without it
exit "$status"
