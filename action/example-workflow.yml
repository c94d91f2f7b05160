# Copy this to .github/workflows/skillbench.yml, and put in your own paths.
name: skillbench

on:
  pull_request:
    paths: # and any other skill or agent file that score-args names
      - .bench/**
      - skills/**
      - .github/agents/**
      - .github/workflows/skillbench.yml
  workflow_dispatch: # run it by hand to record a baseline on this kind of machine

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: skillbench-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: OWNER/skillbench/action@main # wherever your copy is; pin it to a commit
        with:
          mode: ${{ github.event_name == 'workflow_dispatch' && 'record' || 'gate' }}
          score-args: --skill skills --arm skills --require-sandbox
          trigger-args: skills --temperature 0.7 --repeats 3 # leave it out if you have no queries
          gate-args: --confirm
          comment: true
