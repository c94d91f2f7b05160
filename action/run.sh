#!/usr/bin/env bash
# The action's work, which runs in any CI that has skillbench. It exits as `skillbench gate` does.
# macOS has Bash 3.2, where there is no `mapfile`, and `set -u` takes an empty array for unset.
set -euo pipefail
: "${MODE:=gate}" "${BASELINE:=.bench/baseline.json}" "${OUT:=results}"
mkdir -p "$OUT"
: >"$OUT/summary.md"
# If a step fails, the verdicts before it still stand.
ending="## skillbench: stopped before a verdict. The job's log says why."
trap 'echo "$ending" >>"$OUT/summary.md"; cat "$OUT/summary.md" >>"${GITHUB_STEP_SUMMARY:-/dev/null}"' EXIT

# Split flags as a shell would, quotes included, but run nothing that is in them.
words() { [[ $1 != *[![:space:]]* ]] || xargs printf '%s\0' <<<"$1"; }
for flags in "${SCORE_ARGS:=}" "${GATE_ARGS:=}" "${TRIGGER_ARGS:=}"; do
  words "$flags" >/dev/null || exit 2
done
# Run the command that follows $1, with the flags in $1 at its end.
with() {
  local flags=$1 word
  shift
  while IFS= read -r -d '' word; do set -- "$@" "$word"; done < <(words "$flags")
  "$@"
}
bits=${MAX_BITS_GROWTH:-}

if [ "$(git rev-parse --is-shallow-repository 2>/dev/null)" = true ]; then
  git fetch --quiet --unshallow || exit 2 # mined tasks name old commits
fi
[ ! -f .bench/lock.toml ] || skillbench pin --check || exit 3

# A repository may have trigger queries and no tasks.
has_tasks() { [ -z "$TRIGGER_ARGS" ] || [ -n "$SCORE_ARGS" ] || [ -d .bench/tasks ]; }
gates=1
if has_tasks && [ -n "$TRIGGER_ARGS" ]; then gates=2; fi

# Each of these adds to $OUT/summary.md, and leaves the worst exit code so far in $status.
status=0
gate() {
  local code=0 part="$OUT/part.md"
  : >"$part"
  skillbench gate "$1" --baseline "$2" --gates "$gates" --markdown "$part" "${@:3}" || code=$?
  [ "$code" != 2 ] || exit 2
  status=$((code > status ? code : status))
  cat "$part" >>"$OUT/summary.md" && rm "$part"
}
record() {
  skillbench baseline "$1" --out "$2"
  cp "$2" "$OUT/$3"
  echo "Recorded a baseline. Commit $3, from this run's artifact, as $2." >>"$OUT/summary.md"
}

if [ "$MODE" != gate ] && [ "$MODE" != record ]; then
  echo "The mode must be gate or record, not $MODE." >&2
  exit 2
fi
trigger_baseline="${BASELINE%.json}-triggers.json"
if [ "$MODE" = gate ] && [ -n "$TRIGGER_ARGS" ] && [ ! -f "$trigger_baseline" ]; then
  echo "There is no $trigger_baseline. Run the Action in record mode with these trigger-args." >&2
  exit 2
fi

if has_tasks; then
  if [ "$MODE" = gate ]; then
    with "$SCORE_ARGS" skillbench score --baseline "$BASELINE" --budget none --out "$OUT" \
      ${bits:+--fix-bits} | tee "$OUT/log.txt"
    csv=$(tail -n 1 "$OUT/log.txt")
    with "$GATE_ARGS" gate "$csv" "$BASELINE" --junit "$OUT/junit.xml" --svg "$OUT/gauge.svg" \
      ${bits:+"--max-bits-growth=$bits"}
  else
    # With mutants, a whole suite can outlast a job's time limit. A --budget in SCORE_ARGS wins.
    with "$SCORE_ARGS" skillbench noise --budget 2h --out "$OUT" ${bits:+--fix-bits} | tee "$OUT/log.txt"
    csv=$(tail -n 1 "$OUT/log.txt")
    record "$csv" "$BASELINE" baseline.json
  fi
  skillbench report "$csv" --out "$OUT/report.html" || true # the verdict stands without it
fi

if [ -n "$TRIGGER_ARGS" ]; then
  with "$TRIGGER_ARGS" skillbench triggers --out "$OUT" | tee "$OUT/triggers.txt"
  csv=$(tail -n 1 "$OUT/triggers.txt")
  printf '\n# Trigger tests\n\n' >>"$OUT/summary.md"
  if [ "$MODE" = gate ]; then
    gate "$csv" "$trigger_baseline" --junit "$OUT/junit-triggers.xml"
  else
    record "$csv" "$trigger_baseline" baseline-triggers.json
  fi
fi

ending=""
exit "$status"
