"""Agents: what turns a task into edits."""
