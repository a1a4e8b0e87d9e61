"""Every stored run, scored again under a rule."""
