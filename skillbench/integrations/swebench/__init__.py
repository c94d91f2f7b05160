"""SWE-bench's instances and predictions, in and out."""
