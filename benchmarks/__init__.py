"""stripe-inbox beside the textbook stack. See docs/design/performance.md."""
