"""A hybrid of gated delta-net and attention layers."""
