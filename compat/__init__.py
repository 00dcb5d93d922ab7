"""The compatibility suite."""
