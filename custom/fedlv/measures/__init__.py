"""Numbers computed from masks: accuracy, volumes and quality flags."""
