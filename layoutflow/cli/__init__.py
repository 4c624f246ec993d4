"""The layoutflow command."""
