"""Admit, dispatch, consume and sweep: the same steps on Lambda, under `dev` and in tests."""
