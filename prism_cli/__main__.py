"""python -m prism_cli is the `prism` command."""

from prism_cli.main import main

if __name__ == "__main__":
    main()
