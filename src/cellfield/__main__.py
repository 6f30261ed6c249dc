"""`python -m cellfield`, for machines where the `cellfield` script is not on the path."""

from cellfield.cli import main

if __name__ == "__main__":
    main()
