"""The kernels of the Fourier transforms. They hold a complex number as two reals."""
