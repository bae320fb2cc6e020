"""``python -m nucseg``."""

from nucseg.cli import main

if __name__ == "__main__":
    main()
