"""The commands that work on a project's folder, and need no deployed stack."""
