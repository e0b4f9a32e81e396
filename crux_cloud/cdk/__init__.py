"""`CruxApp`, which puts a project's stack into a CDK stack. It needs the extra crux-cloud[cdk]."""

try:
    from ._construct import CruxApp
except ModuleNotFoundError as error:
    error.add_note("crux_cloud.cdk needs the extra: install crux-cloud[cdk].")
    raise

__all__ = ["CruxApp"]
