"""The codes of an audit's findings, which a pipeline names in `audit.warn` and `audit.fail`."""

# Each code, and whether it blocks unless the limits say otherwise.
CODES = {
    **dict.fromkeys(
        ("missing_table", "no_commit", "pending_commit", "stray_files", "missing_files", "changed_files"), True
    ),
    **dict.fromkeys(("unreadable_files", "leftover_staging", "small_files", "oversized_files", "bucket_files"), True),
    **dict.fromkeys(("too_many_files", "too_many_files_per_partition", "too_few_rows", "file_growth"), True),
    **dict.fromkeys(("mixed_schemas", "small_partitions", "bucket_size", "skewed_buckets"), False),
    **dict.fromkeys(("unsplittable_input", "join_shuffles", "rejected_rows", "lost_batches", "waiting"), False),
    "returned_files": True,
    "reused_names": False,
    "check_warned": False,
}
