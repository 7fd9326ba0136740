"""The module that classes written in R give as their own. Libraries look it up, so it has to exist."""
