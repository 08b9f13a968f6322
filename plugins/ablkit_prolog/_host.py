"""The script of an engine's process: it starts SWI-Prolog, and hands over to the bridge.

It runs on the standard library and pyswip alone, so that it starts quickly.
"""

import sys

if __name__ == "__main__":
    packages, memory, goal = sys.argv[1:]
    if sys.platform == "linux":
        import resource

        ceiling = resource.getrlimit(resource.RLIMIT_DATA)[1]
        if ceiling == resource.RLIM_INFINITY or ceiling > int(memory):
            resource.setrlimit(resource.RLIMIT_DATA, (int(memory), ceiling))
    sys.path.append(packages)
    try:
        from pyswip import Prolog
    except Exception:  # pyswip has an exception of its own, which cannot be imported first.
        sys.exit(1)
    list(Prolog.query(goal))
