"""The parts of pickling and copying that reach into torch and Dynamo."""
