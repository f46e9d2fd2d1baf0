"""Calling any target, and reading any SDK's result as an AgentRun."""
