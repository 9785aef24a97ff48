"""The backend for GPUs without TensorRT. It also runs on the CPU, in FP32."""
