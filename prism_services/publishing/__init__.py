"""Publishes the best model on GitHub and the Hugging Face Hub. Start with `top_model.py`.

A target is journalled only once all its files have landed, and a target that fails does not hold up
the other. The Hub gets one commit. GitHub gets a commit for each file, so its folder can hold parts
of two models until the attempt ends. A rate limit is waited out three times, for up to an hour
each. If only the score, labels or reference changed, the weights are not sent again.

The card's reference column is averaged over just the rows that the top model was asked. It is left
out if the pack's answers were corrected, or if the grader's version differs.

A published model keeps no cache, so `generate` is slow, and it ignores `device_map` and
quantisation options.
"""
