"""This script is the candidate's process. It is started by path, so nothing can shadow it."""

import os
import sys

if __name__ == "__main__":
    sys.path[0] = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    from kapso_referee.host import serve

    serve(int(sys.argv.pop(1)), int(sys.argv.pop(1)))
