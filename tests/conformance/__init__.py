"""Our rules, run on files of reference cases."""
