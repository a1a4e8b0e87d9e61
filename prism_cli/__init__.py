"""The `prism` command. Read `main.py` first: it lists the subcommands."""
