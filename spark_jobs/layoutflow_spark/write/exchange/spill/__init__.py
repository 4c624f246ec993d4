"""The exchange of one machine: blocks in scratch files, which the driver indexes."""
