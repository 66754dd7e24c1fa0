"""What people and monitoring reach over HTTP: probes, metrics, the API and the dashboard."""
