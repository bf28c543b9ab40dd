"""The inbox table: the row, its states, and its reads and writes."""
