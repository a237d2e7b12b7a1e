"""Sample -> findings, and finding -> fixed or not. It sees a Subject and a Judge, never what they are."""
