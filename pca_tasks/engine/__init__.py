"""The machinery of a pass: the job, the plan, `scan`, and the cache of incremental refits around it."""
