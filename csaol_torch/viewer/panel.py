"""What the panels share: one button, a thread, progress, Cancel, messages and the command."""

import logging
import shlex
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from qtpy import QtWidgets
from qtpy.QtCore import QEvent, Qt, QTimer

from .fields import paragraph
from .source_fields import SourceFields
from .wording import sentence
from .work.jobs import Job
from .work.libraries import isolate_triton

MISTAKES = ValueError, OSError, MemoryError

_POLL_MS, _BAR_STEPS, _LEAST_WIDTH = 10, 1000, 370
_ALERT = "border-left: 3px solid #e6a23c; padding-left: 6px;"


class Action(NamedTuple):
    """`work` runs on the thread, and `finish` takes its result on the interface's.

    It is cancelled if one of its `layers` is removed. The fields are locked unless it is `casual`.
    """

    doing: str
    work: Callable[[Job], Any]
    finish: Callable[[Any], None]
    layers: Sequence[Any]
    casual: bool = False


class _Running(NamedTuple):
    task: Action
    job: Job
    future: Future[Any]


class Panel(QtWidgets.QScrollArea):
    """A subclass adds rows to `form` and widgets to `findings`, and gives `task` and `command`."""

    def __init__(self, viewer: Any, action: str, command_title: str) -> None:
        super().__init__()
        isolate_triton()
        self.viewer = viewer
        self.running: _Running | None = None
        self._cancelled_because = ""
        # One thread for all tasks, since torch starts a team of workers for each new one.
        self._thread = ThreadPoolExecutor(1, "csaol")
        # The interface asks and the thread never calls, so a closed panel is never touched.
        self._poll = QTimer(self, interval=_POLL_MS, timeout=self._check)

        self.fields, self.findings = QtWidgets.QWidget(), QtWidgets.QVBoxLayout()
        self.form = QtWidgets.QFormLayout(self.fields)
        self.form.setContentsMargins(0, 0, 0, 0)
        self.form.setFieldGrowthPolicy(self.form.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        self.input = SourceFields(viewer, self.form)
        self.run_button = QtWidgets.QPushButton(action)
        self.run_button.setStyleSheet("font-weight: bold;")
        self.cancel_button, self.bar = QtWidgets.QPushButton("Cancel"), QtWidgets.QProgressBar()
        self.status, self.alerts, self.command_line = paragraph(), paragraph(), paragraph()
        self.alerts.setStyleSheet(_ALERT)
        self.command_line.setStyleSheet("font-family: monospace;")
        self.copy_button = QtWidgets.QPushButton("Copy")
        self._lay_out(command_title)

        self.run_button.clicked.connect(lambda: self.start(self.task))
        self.cancel_button.clicked.connect(lambda: self.cancel())
        self.copy_button.clicked.connect(self._copy_command)
        self.input.changed.connect(self.show_command)
        viewer.layers.events.removed.connect(self._layer_removed)
        QtWidgets.QApplication.instance().aboutToQuit.connect(self.cancel)
        self._show_state()
        self.alert([])

    def task(self) -> Action:
        """What the button does. Raises a `ValueError` if a field is wrong."""
        raise NotImplementedError

    def command(self) -> list[str]:
        """The arguments of `csaol` that do the same to files."""
        raise NotImplementedError

    def _lay_out(self, command_title: str) -> None:
        buttons, heading = QtWidgets.QHBoxLayout(), QtWidgets.QHBoxLayout()
        buttons.addWidget(self.run_button, 2)
        buttons.addWidget(self.cancel_button, 1)
        heading.addWidget(paragraph(command_title), 1)
        heading.addWidget(self.copy_button)
        content = QtWidgets.QWidget()
        column = QtWidgets.QVBoxLayout(content)
        column.addWidget(self.fields)
        column.addLayout(buttons)
        for widget in (self.bar, self.status, self.alerts):
            column.addWidget(widget)
        column.addLayout(self.findings)
        column.addSpacing(8)
        column.addLayout(heading)
        column.addWidget(self.command_line)
        column.addStretch()
        # A long path must not widen the panel.
        policy = self.command_line.sizePolicy()
        policy.setHorizontalPolicy(policy.Policy.Ignored)
        for label in (self.status, self.alerts, self.command_line):
            label.setSizePolicy(policy)
        self.setWidget(content)
        self.setWidgetResizable(True)
        self.setMinimumWidth(_LEAST_WIDTH)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)

    def show_command(self) -> None:
        try:
            self.command_line.setText(shlex.join(["csaol", *self.command()]))
        except ValueError:
            self.command_line.setText("")
        self.copy_button.setEnabled(bool(self.command_line.text()))

    def _copy_command(self) -> None:
        QtWidgets.QApplication.clipboard().setText(self.command_line.text())

    def alert(self, messages: Sequence[str]) -> None:
        self.alerts.setText("\n\n".join(dict.fromkeys(map(sentence, messages))))
        self.alerts.setVisible(bool(messages))

    def fail(self, problem: BaseException) -> None:
        message = str(problem) or type(problem).__name__
        if not isinstance(problem, MISTAKES):
            logging.getLogger(__name__).error("the work failed", exc_info=problem)
            message = f"unexpected {type(problem).__name__}: {problem}"
        self.status.setText("That did not work.")
        self.alert([message])

    def start(self, make: Callable[[], Action | None]) -> None:
        """Run the task that `make` gives, if any, in place of the one that is running."""
        try:
            task = make()
        except MISTAKES as problem:
            self.cancel("That did not work.")
            return self.fail(problem)
        if task is None:
            return None
        self.cancel()
        job = Job(task.work)
        self.running = _Running(task, job, self._thread.submit(job.run))
        self.status.setText(f"{task.doing}…")
        if not task.casual:
            self.alert([])
        self._poll.start()
        self._show_state()

    def cancel(self, because: str = "Cancelled.") -> None:
        if self.running:
            self.running.job.cancel()
            self._cancelled_because = because
            self.status.setText("Stopping…")

    def _layer_removed(self, event: Any) -> None:
        if self.running and event.value in self.running.task.layers:
            self.cancel(f"Cancelled, because the layer “{event.value.name}” was removed.")

    def changeEvent(self, event: QEvent) -> None:
        """napari closes a panel by taking it from its parent."""
        super().changeEvent(event)
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self.closed()

    def closed(self) -> None:
        self.cancel()

    def _check(self) -> None:
        assert self.running is not None
        task, job, future = self.running
        if not future.done():
            return self._show_progress(job.share)
        self._poll.stop()
        self.running = None
        self._show_state()
        problem = future.exception()
        if job.cancelled:
            self.status.setText(self._cancelled_because)
        elif problem is not None:
            self.fail(problem)
        else:
            self.alert(job.warnings)
            task.finish(future.result())

    def _show_progress(self, share: float) -> None:
        """Until the first share is known, the bar only shows that something is going on."""
        self.bar.setMaximum(_BAR_STEPS if share else 0)
        self.bar.setValue(round(share * _BAR_STEPS))

    def _show_state(self) -> None:
        locked = self.running is not None and not self.running.task.casual
        self.fields.setEnabled(not locked)
        self.run_button.setEnabled(not locked)
        self.cancel_button.setEnabled(self.running is not None)
        self.bar.setVisible(locked)
        self._show_progress(0)
