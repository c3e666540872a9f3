"""An op's schema: its model, its parser, and how a call's arguments are matched to it."""
