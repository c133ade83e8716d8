"""`python -m csaol_torch` is the `csaol` command."""

from .cli import program

if __name__ == "__main__":
    program()
