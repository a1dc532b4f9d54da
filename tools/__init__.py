"""What the scripts in this folder and the tests share. It is not installed."""

import os

# The peers would upload usage events. Every tool and test imports this package first, and its children inherit these.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
