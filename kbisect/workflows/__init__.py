"""One file for each thing that users do, and the wiring that gives them their parts."""
