"""The speedup over one thread: measured on this machine's cores, and projected to more by replaying task times."""
