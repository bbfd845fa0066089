"""Create nstorm's workspace in a W&B project."""

import argparse
import sys

import wandb

from nstorm.tracking.client import resolve_mode
from nstorm.tracking.dashboard import create_workspace

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entity", help="the team or user; by default that of your key")
    parser.add_argument("--project", default="nstorm")
    arguments = parser.parse_args()
    if resolve_mode("auto") != "online":
        sys.exit("error: W&B is not online; run `wandb login` and `wandb online`")
    entity = arguments.entity or str(wandb.Api().default_entity)
    create_workspace(entity, arguments.project).save()
