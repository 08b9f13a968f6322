"""The loop, the learners that it trains, and what selectors and curricula implement.

`ablkit` exports the names that plugins need. The rest serve the estimator.
"""

from ._attachments import EarlyStopping, race, race_length, with_logging, with_progress
from ._building import (
    copy_model,
    is_net,
    loader_options,
    make_learner,
    own_generators,
    picklable,
    pretrained_nets,
)
from ._data import Data
from ._examples import Examples
from ._fingerprint import fingerprint
from ._interfaces import (
    Batch,
    Curriculum,
    Phase,
    Selector,
    Task,
    group_evidence,
    make_curriculum,
    make_selector,
)
from ._learner import Learner, Outlook, refuse_change
from ._loop import Run
from ._net_state import get_net_state, set_net_state
from ._recipe import Recipe, Survey, beats_blind, find_hints, survey
from ._schedule import Schedule
from ._supervision import check_concepts, check_targets
from ._tables import group_rows, model_for_table
from ._training_set import Labelled, TrainingSet, predict

__all__ = [
    "Batch",
    "Curriculum",
    "Data",
    "EarlyStopping",
    "Examples",
    "Labelled",
    "Learner",
    "Outlook",
    "Phase",
    "Recipe",
    "Run",
    "Schedule",
    "Selector",
    "Survey",
    "Task",
    "TrainingSet",
    "beats_blind",
    "check_concepts",
    "check_targets",
    "copy_model",
    "find_hints",
    "fingerprint",
    "get_net_state",
    "group_evidence",
    "group_rows",
    "is_net",
    "loader_options",
    "make_curriculum",
    "make_learner",
    "make_selector",
    "model_for_table",
    "own_generators",
    "picklable",
    "predict",
    "pretrained_nets",
    "race",
    "race_length",
    "refuse_change",
    "set_net_state",
    "survey",
    "with_logging",
    "with_progress",
]
