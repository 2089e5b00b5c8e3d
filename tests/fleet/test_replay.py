"""Workflows that a release began are replayed against today's code."""

from pathlib import Path

from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from callsheet.fleet.workflow import RunWorkflow

HISTORY = Path(__file__).parents[1] / "fixtures" / "workflow-0.1.0.json"


async def test_a_workflow_of_the_last_release_replays():
    history = WorkflowHistory.from_json("callsheet/one", HISTORY.read_text())
    replayer = Replayer(workflows=[RunWorkflow], workflow_runner=UnsandboxedWorkflowRunner())
    assert (await replayer.replay_workflow(history)).replay_failure is None
