"""The public pages, in HTML with no script or outside resource. Read `routes.py` first.

No page shows a prompt, an answer, the mark of a single item or a seed. A patch, a ZIP or an export
appears only once the API would serve it to anyone. Links are relative and no page redirects, so a
gateway may strip a prefix. The templates and the stylesheet are served as they are, with no build.

A score's 95% interval depends on the scoring mode. Under `benchmarks` it is Price and Bonett's
adjusted Wald interval for the mean of the tasks' accuracies. Under `composite` it is the estimate,
give or take 1.96 bootstrap standard errors; the score is a lower bound, so it lies near the lower
end. The other modes have no interval, because only the total loss is public.

The chart of the best loss puts each verified entry at the time that it was first measured, with
its loss on the sealed text that is now in use.
"""
