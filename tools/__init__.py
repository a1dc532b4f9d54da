"""What the scripts in this folder and the tests share. It is not installed."""
