"""The embedded engine: transformers and PEFT on a CPU or one GPU."""
