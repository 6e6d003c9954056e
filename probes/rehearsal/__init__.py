"""The rehearsal, which is the `job` probe: it runs the settings of the job together, on a tiny model."""
