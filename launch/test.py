"""Install secfl, its test tools and CrypTen if need be, then run pytest with these arguments."""

import os
import sys

from environment import PYTHON, ROOT, install_crypten, install_secfl

if __name__ == "__main__":
    install_secfl("[dev]")
    install_crypten()
    os.chdir(ROOT)
    os.execv(PYTHON, [PYTHON, PYTHON.with_name("pytest"), *sys.argv[1:]])
