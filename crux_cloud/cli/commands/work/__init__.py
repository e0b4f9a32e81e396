"""The commands that show and steer the work in a stack: events, runs, machines, limits and dead letters."""
