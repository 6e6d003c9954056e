"""`envdoctor diff`: what differs between environments, and which differences change a finding."""
