"""normcheck: is a normalisation kernel right, and did it get slower?"""

__version__ = "0.1.0"
