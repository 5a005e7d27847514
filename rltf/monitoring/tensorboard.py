"""A run's statistics, settings and weights as TensorBoard events."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rltf.backend import tf
from rltf.files import TEMPORARY

PREFIX = "events.out.tfevents."
BINS = 30


class TensorBoard:
    """Keeps one event file in `folder`, which continues from `step` and drops any later events.

    If the run `continues`, its older event files are merged into the new one, unless `folder` is a (shared) link.
    """

    def __init__(self, folder: Path, step: int, settings: Mapping[str, Any], continues: bool = True) -> None:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.summary.writer.record_writer import RecordWriter

        self._event_type = Event
        folder.mkdir(exist_ok=True)
        takes_over = continues and not folder.is_symlink()
        older = sorted(folder.glob(f"{PREFIX}*.rltf")) if takes_over else []
        self.path, temporary = folder / f"{PREFIX}{time.time_ns()}.rltf", folder / f"{TEMPORARY}events"
        self._writer = RecordWriter(temporary.open("wb"))
        self._write(0, file_version="brain.Event:2")
        # This event makes a running TensorBoard drop what it has read from this step on.
        self._write(0 if takes_over or not step else step + 1, session_log=SessionLog(status=SessionLog.START))
        for event in self._events(older[-1:]):
            if event.step <= step and event.HasField("summary") and not event.summary.value[0].metadata.ByteSize():
                self._writer.write(event.SerializeToString())
        for summary in _settings_summaries(settings):
            self._write(step, summary=summary)
        self._writer.close()  # Windows cannot rename a file that is open.
        self._writer = RecordWriter(temporary.rename(self.path).open("ab"))
        for path in older:
            with contextlib.suppress(PermissionError):  # Windows cannot delete a file that TensorBoard is reading.
                path.unlink()

    def add(self, step: int, row: Mapping[str, float], tensors: Mapping[str, np.ndarray]) -> None:
        values: list[Any] = [{"tag": name, "simple_value": value} for name, value in row.items() if name != "step"]
        values += [{"tag": name, "histo": _histogram(tensor)} for name, tensor in tensors.items()]
        self._write(step, summary={"value": values})

    def close(self) -> None:
        self._writer.close()

    def _write(self, step: int, **fields: Any) -> None:
        self._writer.write(self._event_type(wall_time=time.time(), step=step, **fields).SerializeToString())
        self._writer.flush()

    def _events(self, paths: list[Path]) -> Iterator[Any]:
        for path in paths:
            try:
                for record in tf.data.TFRecordDataset(str(path)).as_numpy_iterator():
                    yield self._event_type.FromString(record)
            except tf.errors.DataLossError:  # A killed run has cut the last record short.
                return


def _settings_summaries(settings: Mapping[str, Any]) -> list[Any]:
    """Return the settings for the HParams table, and as text, which is indented so that Markdown leaves it alone."""
    from tensorboard.plugins.hparams.summary_v2 import hparams_pb
    from tensorboard.plugins.text.summary_v2 import text_pb

    flat = {name: value if isinstance(value, int | float | str) else str(value) for name, value in settings.items()}
    return [hparams_pb(flat), text_pb("settings", "".join(f"    {name} = {x!r}\n" for name, x in settings.items()))]


def _histogram(tensor: np.ndarray) -> dict[str, Any]:
    values = tensor.astype(np.float64).ravel()
    counts, edges = np.histogram(values, BINS)
    moments = {"num": values.size, "sum": values.sum(), "sum_squares": values @ values}
    return moments | {"min": values.min(), "max": values.max(), "bucket_limit": edges[1:], "bucket": counts}
