from crux_cloud.lambdas import make_handler

handler = make_handler("ingest")
