"""Which ensemble to use: every member and rule is fitted, decoded and tested, and a report is written."""
