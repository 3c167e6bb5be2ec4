"""`python -m yukta`."""

from yukta.cli import main

if __name__ == "__main__":
    main(prog_name="yukta")
