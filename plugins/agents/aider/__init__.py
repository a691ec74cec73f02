"""The plugin for aider: its requests, its launcher and its edit formats."""
