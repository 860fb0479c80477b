"""What a machine is and how it is running. No I/O."""
