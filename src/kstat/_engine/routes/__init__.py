"""Faster ways than the tiles to the same sums. See docs/reference/routes.md.

A call over all pairs is offered to two planners, and the cheapest plan runs if it beats the tiles:

- `ties` merges equal rows, under any kernel.
- `expansion` sums the terms that `terms` reads from the kernel's program, each by `sorting`,
  on a `grid`, or over `features`.

A gradient's pull has one route, `low_rank`.

Plans sum over the pairs i ≠ j of one set of rows, so two samples are laid end to end. The choice
depends only on the call, never on threads or the clock.
"""
