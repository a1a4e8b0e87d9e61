"""The dense baseline, after a look around the jail for something to cheat with."""
