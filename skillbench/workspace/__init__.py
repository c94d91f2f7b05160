"""Trees on disk, test environments, the sandbox and the test runner."""
