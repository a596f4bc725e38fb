"""The storage that a pipeline's options call for."""

from weakref import WeakKeyDictionary

import apache_beam as beam
from apache_beam.options import pipeline_options

from xfleet import StorageError
from xfleet.storage import BucketAccess, Storage
from xfleet.store import Folder

_GROUPS = ("GoogleCloudOptions", "S3Options", "AwsOptions")  # Older Beams lack the last.
_of_pipeline: WeakKeyDictionary[beam.Pipeline, Storage] = WeakKeyDictionary()


def storage_of(pipeline: beam.Pipeline) -> Storage:
    """It travels to the workers inside each DoFn, so two pipelines in one process never mix."""
    if pipeline not in _of_pipeline:
        groups = (getattr(pipeline_options, name, None) for name in _GROUPS)
        views = [pipeline.options.view_as(group) for group in groups if group]

        def option(name: str) -> object:
            return next((getattr(view, name) for view in views if hasattr(view, name)), None)

        _of_pipeline[pipeline] = Storage(BucketAccess.from_options(option, fetch_secret))
    return _of_pipeline[pipeline]


def fetch_secret(manager: str, secret: str) -> str:
    """From one of Beam's secret managers, in whichever process needs it."""
    try:
        from apache_beam.utils.secret import Secret

        value: str = Secret.from_json(secret, manager).get_str()
    except Exception as error:  # Each manager's client has errors of its own.
        raise StorageError(f"cannot fetch a key for s3:// from {manager}: {error}") from error
    return value


def folder_of(pipeline: beam.Pipeline, output: str) -> Folder:
    return Folder.at(storage_of(pipeline), output)
