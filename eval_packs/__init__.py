"""What is asked and what is right: sources, packs, exams, keys and grading."""
