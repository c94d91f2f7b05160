"""`export` and `import`: other tools' formats."""
