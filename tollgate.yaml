gates:
  test:
    # These tests trace, so they cannot be observed, and always run.
    timeout: 15m
inert: [Makefile, .ci, .golangci.yml, scripts]
