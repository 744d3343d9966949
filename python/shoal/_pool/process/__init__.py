"""What a worker keeps of the process that it was forked from, and what it leaves behind."""
