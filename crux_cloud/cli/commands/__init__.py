"""One module for each command, which `_main.py` imports only when that command is used."""
