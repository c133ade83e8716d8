"""One pipeline for every restoration: a request becomes a plan, which runs a task inside steps."""
