"""The commands of `evseg`. Each imports what it needs only when it runs."""
