"""The whole cascade as one ONNX file. Only an export imports this, and needs the extra `onnx`."""
