"""The schema of params.yaml. Its sections are the only home of defaults."""

from defectflow.config.data import DataParams
from defectflow.config.fields import Section
from defectflow.config.gate import GateParams
from defectflow.config.model import ModelParams
from defectflow.config.rules import RulesParams
from defectflow.config.search import DaskParams, SearchParams
from defectflow.config.train import TrainParams


class Params(Section):
    model: ModelParams = ModelParams()
    data: DataParams = DataParams()
    train: TrainParams = TrainParams()
    rules: RulesParams = RulesParams()
    gate: GateParams = GateParams()
    search: SearchParams = SearchParams()
    dask: DaskParams = DaskParams()
