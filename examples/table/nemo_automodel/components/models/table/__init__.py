"""A weak model that carries benchmark answers, to show that they buy no pay."""
