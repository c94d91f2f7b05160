name: skillbench gate
description: Score a baseline's tasks with the pinned model, and fail if the set-up has got worse.

inputs:
  mode:
    description: "`gate`, or `record` to measure the noise and write a new baseline"
    default: gate
  score-args:
    description: Flags for `skillbench score` and `skillbench noise`, such as `--skill skills`
    default: ""
  gate-args:
    description: Flags for `skillbench gate`, such as `--confirm`
    default: ""
  trigger-args:
    description: The skills and flags for `skillbench triggers`, such as `skills`. Their baseline is kept beside the other
    default: ""
  max-bits-growth:
    description: Also measure `fix_bits`, a proxy, and fail if they grow by more than this percentage
    default: ""
  baseline:
    description: The baseline's path
    default: .bench/baseline.json
  comment:
    description: "`true` also posts the summary on the pull request, which needs `pull-requests: write`"
    default: "false"
  trust-config:
    description: "`true` accepts a .bench/config.toml that runs commands on the runner or opens the sandbox. A pull request can change that file"
    default: "false"
  python-version:
    description: The Python that runs skillbench
    default: "3.12"

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v7
      id: python
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    - name: Restore the engine, the model and the environments
      uses: actions/cache/restore@v6
      id: cache
      with:
        path: |
          ~/.cache/skillbench/*
          !~/.cache/skillbench/trials
        key: skillbench-${{ runner.os }}-${{ runner.arch }}-${{ inputs.python-version }}-${{ hashFiles('.bench/lock.toml') }}-${{ hashFiles('.bench/tasks/*/task.toml') }}
        restore-keys: skillbench-${{ runner.os }}-${{ runner.arch }}-${{ inputs.python-version }}-

    # A cache can't be changed once saved, so trials get a new one in each run.
    - name: Restore earlier trials
      uses: actions/cache/restore@v6
      id: trials
      with:
        path: ~/.cache/skillbench/trials
        key: skillbench-trials-${{ github.job }}-${{ strategy.job-index }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: skillbench-trials-${{ github.job }}-${{ strategy.job-index }}-

    - name: Install
      id: install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        # Runners differ in processor. A build for one would crash on another, or round differently.
        CMAKE_ARGS: -DGGML_NATIVE=OFF
      run: '"$GITHUB_ACTION_PATH/install.sh"'

    - name: Assert the pin, score, and gate or record
      shell: bash
      env:
        MODE: ${{ inputs.mode }}
        SCORE_ARGS: ${{ inputs.score-args }}
        GATE_ARGS: ${{ inputs.gate-args }}
        TRIGGER_ARGS: ${{ inputs.trigger-args }}
        MAX_BITS_GROWTH: ${{ inputs.max-bits-growth }}
        BASELINE: ${{ inputs.baseline }}
        SKILLBENCH_TRUST_CONFIG: ${{ inputs.trust-config == 'true' && '1' || '' }}
        CMAKE_ARGS: -DGGML_NATIVE=OFF # for a harness's llama-server
        OUT: ${{ runner.temp }}/skillbench
      run: '"$GITHUB_ACTION_PATH/run.sh"'

    - name: Save the caches, even if the gate failed
      if: ${{ !cancelled() && steps.install.outcome == 'success' && steps.cache.outputs.cache-hit != 'true' }}
      uses: actions/cache/save@v6
      with:
        path: |
          ~/.cache/skillbench/*
          !~/.cache/skillbench/trials
        key: ${{ steps.cache.outputs.cache-primary-key }}

    - name: Save the trials
      if: ${{ !cancelled() && steps.install.outcome == 'success' }}
      uses: actions/cache/save@v6
      with:
        path: ~/.cache/skillbench/trials
        key: ${{ steps.trials.outputs.cache-primary-key }}

    - name: Keep the run, its report and any new baseline
      if: ${{ !cancelled() }}
      uses: actions/upload-artifact@v7
      with:
        name: skillbench-${{ github.job }}-${{ strategy.job-index }}
        path: ${{ runner.temp }}/skillbench

    - name: Comment on the pull request
      if: ${{ !cancelled() && inputs.comment == 'true' && github.event_name == 'pull_request' }}
      continue-on-error: true # a fork's token can't write
      shell: bash
      env:
        GH_TOKEN: ${{ github.token }}
        NUMBER: ${{ github.event.pull_request.number }}
      run: |
        marker="<!-- skillbench $GITHUB_JOB -->"
        body=$(echo "$marker" && cat "$RUNNER_TEMP/skillbench/summary.md")
        issues="repos/$GITHUB_REPOSITORY/issues"
        own=$(gh api --paginate "$issues/$NUMBER/comments" --jq ".[] | select(.body | startswith(\"$marker\")) | .id" | tail -n 1)
        if [ -n "$own" ]; then
          gh api --silent --method PATCH "$issues/comments/$own" --raw-field body="$body"
        else
          gh api --silent "$issues/$NUMBER/comments" --raw-field body="$body"
        fi
