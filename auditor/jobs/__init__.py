"""What is built on an audit: baselines, comparisons and pinning."""
