"""The exchange that keeps rows as Arrow blocks in the staging area, and their index on the driver."""
