"""The exception that ends training at a cap."""

from harness.runner.stream import BudgetExhausted

__all__ = ["BudgetExhausted"]
