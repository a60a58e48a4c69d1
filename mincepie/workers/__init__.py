"""Worker processes on one host: how they start, receive a job and are supervised."""
