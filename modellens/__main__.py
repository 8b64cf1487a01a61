"""``python -m modellens`` is the ``modellens`` command."""

from modellens.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
