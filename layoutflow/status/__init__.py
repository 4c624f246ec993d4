"""`layoutflow status`: what a pipeline's tables hold, and what waits. Nothing here writes."""
