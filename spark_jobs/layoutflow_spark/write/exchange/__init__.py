"""How rows get from the tasks that read them to the tasks that write their files."""
