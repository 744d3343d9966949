"""The `shoal` command, which hands over to the C++ program."""

import os
import signal
import sys

from shoal import _core


def main() -> None:
    program = os.path.join(os.path.dirname(_core.__file__), "bin", "shoal")
    # Python ignores these two, and the ranks would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(program, ["shoal", "--python", sys.executable, *sys.argv[1:]])


if __name__ == "__main__":
    main()
