"""A job that logs in to each tracker, asks for an online run at the given server, and logs to it."""

import json
import os
import sys
import traceback
from pathlib import Path

server = sys.argv[1]
os.environ.update(WANDB_BASE_URL=server, COMET_URL_OVERRIDE=server, CLEARML_API_HOST=server, SWANLAB_API_HOST=server)
Path("adapter.bin").write_text("toy")


def wandb():
    import wandb

    wandb.login(key="0" * 40)
    run = wandb.init(project="tune", mode="online", config={"rate": 1})
    wandb.log({"loss": run.config["rate"]})
    artifact = wandb.Artifact(f"model-{run.id}", type="model")
    artifact.add_file("adapter.bin")
    run.log_artifact(artifact)
    wandb.finish()


def mlflow():
    import mlflow

    mlflow.set_tracking_uri(server)
    mlflow.set_experiment("tune")
    with mlflow.start_run():
        mlflow.log_metric("loss", 1)
        mlflow.log_artifact("adapter.bin")


def comet():
    import comet_ml

    comet_ml.login(api_key="planted")
    for start in (comet_ml.Experiment, comet_ml.start):
        experiment = start(api_key="planted")
        experiment.log_metric("loss", 1)
        experiment.end()


def neptune():
    import neptune

    with neptune.init_run(project="lab/tune", api_token="planted", mode="sync") as run:
        run["loss"].append(1)


def clearml():
    import clearml

    task = clearml.Task.init(project_name="tune", task_name="run")
    task.get_logger().report_scalar("loss", "train", 1, 0)
    task.close()


def swanlab():
    import swanlab

    swanlab.login(api_key="planted", host=server)
    swanlab.init(project="tune", mode="cloud")
    swanlab.log({"loss": 1})
    swanlab.finish()


def trackio():
    import trackio

    trackio.init(project="tune", space_id="lab/dashboard")
    trackio.log({"loss": 1})
    trackio.finish()


def works(track):
    try:
        track()
    except Exception:
        traceback.print_exc()
        return False
    return True


failed = [track.__name__ for track in (wandb, mlflow, neptune, swanlab, trackio, comet, clearml) if not works(track)]
print("\nRESULT", json.dumps(failed))
