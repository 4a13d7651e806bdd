"""Turns a frame that Dynamo traces into one that can be stored. A load needs none of this."""
