"""find -> plan -> build -> splice. `pipeline` runs them in order."""
