# This repository's own stack, which runs examples/shop.py.

Parameters:
  App:
    Default: examples.shop:app
