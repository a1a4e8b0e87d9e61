"""Runs the `prism` command as `python -m prism_cli`."""

from prism_cli.main import main

if __name__ == "__main__":
    main()
