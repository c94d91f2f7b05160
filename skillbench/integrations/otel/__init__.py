"""`import` of OpenTelemetry: a harness's own record of its work, graded into a row."""
