"""Read a model's results with MLflow's own client: each judged run, and the champion's figures by class.

    python read_results.py sqlite:///welds/.defectflow/mlflow.db welds

The first argument is a project's database, or a team's MLflow server. The second is `model.name`.
"""

import sys

from mlflow import MlflowClient

BY_CLASS = "test_ap50_"
HEADLINES = {
    "test_accuracy": "accuracy {:.1%}",
    "test_map50": "mAP50 {:.3f}",
    "test_escape_rate": "escapes {:.1%}",
}
"""What could not be measured is not logged: a model from good parts has no mAP."""


def print_runs(client: MlflowClient, name: str) -> None:
    """Print the runs that reached the gate, oldest first. Rejected ones are among them."""
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        sys.exit(f"MLflow has no runs of {name}.")
    for run in client.search_runs([experiment.experiment_id], "metrics.threshold >= 0", order_by=["start_time"]):
        metrics = run.data.metrics
        figures = [text.format(metrics[key]) for key, text in HEADLINES.items() if key in metrics]
        print(f"{run.info.run_name}: {', '.join(figures)}")


def print_champion(client: MlflowClient, name: str) -> None:
    """Print which data the champion learned from, and its AP50 for each class."""
    champion = client.get_model_version_by_alias(name, "champion")
    run = client.get_run(str(champion.run_id))
    print(f"Version {champion.version} is champion, from dataset {run.data.params['dataset']}.")
    for key, value in sorted(run.data.metrics.items()):
        if key.startswith(BY_CLASS):
            print(f"  {key.removeprefix(BY_CLASS)}: AP50 {value:.3f}")


def main(uri: str, name: str) -> None:
    client = MlflowClient(tracking_uri=uri, registry_uri=uri)
    print_runs(client, name)
    print_champion(client, name)


if __name__ == "__main__":
    main(*sys.argv[1:])
