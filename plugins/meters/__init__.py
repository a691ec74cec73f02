"""The built-in energy meters, one kind of sensor in each file."""
