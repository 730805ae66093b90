"""The hot loops as Triton kernels. Importing any module here imports Triton."""
