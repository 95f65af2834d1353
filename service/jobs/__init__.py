"""Bulk jobs. Job state is kept only in the job store, so any gateway can lease and run a chunk."""
