"""One module a job: read, fit, write. A job reports through a `Monitor` and never prints."""
