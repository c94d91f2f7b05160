"""What tests need around them: a toolchain and dependencies, but never the project."""
