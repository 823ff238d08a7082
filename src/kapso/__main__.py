"""`python -m kapso` runs the `kapso` command."""

from kapso.cli import main

if __name__ == "__main__":
    main()
