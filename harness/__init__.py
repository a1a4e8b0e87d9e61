"""What runs on a pod: the examiner, the jail and the runner inside it."""
