"""The Dagster assets, checks, jobs and sensors."""
