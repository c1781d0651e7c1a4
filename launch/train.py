"""Install secfl in .venv if need be, then run `secfl train` with the arguments given."""

import os
import sys

from environment import PYTHON, install_secfl

if __name__ == "__main__":
    install_secfl()
    os.execv(PYTHON, [PYTHON, PYTHON.with_name("secfl"), "train", *sys.argv[1:]])
