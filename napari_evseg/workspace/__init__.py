"""What a window is working on: its slide, result, selection and runs. It needs no Qt."""
