"""Fine-tuning: a pure step, its spread over devices, and the loop around it."""
