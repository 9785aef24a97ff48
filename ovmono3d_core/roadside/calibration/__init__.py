"""Where a fixed camera is: from the traffic that it sees, or from surveyed points."""
