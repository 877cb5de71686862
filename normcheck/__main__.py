import sys

from normcheck._cli import main

if __name__ == "__main__":
    sys.exit(main())
