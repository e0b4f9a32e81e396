import gc

gc.disable()  # Starting makes little garbage, and looking for it would take an eighth of the time.

from crux_cloud.lambdas import load_app
from crux_cloud.lambdas.api import ApiHandler

handler = ApiHandler(load_app())

gc.freeze()
gc.enable()
