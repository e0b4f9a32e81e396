"""The commands about a stack itself: its health, its keys and its dashboard."""
