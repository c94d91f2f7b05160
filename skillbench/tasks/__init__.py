"""Tasks and traces as records, suites on disk, and fail-to-pass validation."""
