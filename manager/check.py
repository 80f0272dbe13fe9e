"""`cicd-manager check`."""
