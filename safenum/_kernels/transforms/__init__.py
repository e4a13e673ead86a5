"""Fourier, cosine and sine transforms, all on the backend's forward FFT."""
