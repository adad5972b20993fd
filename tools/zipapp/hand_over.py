"""For a python3 that is too old. This must parse on 3.6."""

import os
import shutil
import sys


def hand_over():
    for minor in range(30, 8, -1):
        newer = shutil.which("python3.{}".format(minor))
        if newer and os.environ.get("VSLS_HANDED_OVER") != str(os.getpid()):
            flags = ["-I"] * sys.flags.isolated + ["-S"] * sys.flags.no_site
            os.execve(newer, [newer] + flags + sys.argv, dict(os.environ, VSLS_HANDED_OVER=str(os.getpid())))
    found = "{}.{}".format(*sys.version_info)
    sys.stderr.write("vsls needs Python 3.9 or later. This is {}, and the PATH has no newer python3.X.\n".format(found))
    sys.exit(2)
