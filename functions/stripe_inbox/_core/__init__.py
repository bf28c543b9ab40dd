"""The clock, the settings and the limits that every other part shares."""
