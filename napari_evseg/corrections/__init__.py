"""What a person changed in a result. The output of the model is never touched."""
