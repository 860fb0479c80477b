"""Running the checks, the policy, causes, and the report with its rows."""
