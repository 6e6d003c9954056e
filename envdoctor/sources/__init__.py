"""Sources of versions for `--from`: pastes, requirements files and saved reports."""
