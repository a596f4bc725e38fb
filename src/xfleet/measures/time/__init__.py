"""Where the time of each step went: to ops, to collectives, or to waiting for the host."""
