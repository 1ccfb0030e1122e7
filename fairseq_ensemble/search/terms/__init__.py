"""`--terms`: names and terms that become alternatives wherever a draft sounds like one."""
